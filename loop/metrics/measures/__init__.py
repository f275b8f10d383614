"""The measures that an objective may name. Logs name one, so none may change its values."""

from loop.metrics.measures import accuracy, agreement, f1, one_label
from loop.metrics.measures.measure import Measure

MEASURES: dict[str, Measure] = {
    "macro_f1": f1.MACRO_F1,
    "micro_f1": f1.MICRO_F1,
    "accuracy": accuracy.ACCURACY,
    "balanced_accuracy": accuracy.BALANCED_ACCURACY,
    "kappa": agreement.KAPPA,
    "weighted_kappa": agreement.WEIGHTED_KAPPA,
    "mcc": agreement.MCC,
    "precision": one_label.PRECISION,
    "recall": one_label.RECALL,
    "f_beta": one_label.F_BETA,
}
DEFAULT_MEASURE = "macro_f1"
