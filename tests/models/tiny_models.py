"""Chat models with random weights and a tokenizer of their own, small enough to make in a test."""

from collections import Counter
from datetime import date
from itertools import count

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.inference.template import RequestTemplate
from loop.models.resolution import resolve_model
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup
from tests.tickets import PROMPT, ticket_rows

torch.set_num_threads(1)

TEXTS = ["invoice trouble", "a much longer text about a parcel and a courier", "é?", "invoice x"]
TOPICS = ["card_arrival", "card_arrives_late", "cash", "login"]
TOPIC = {"topic": {"role": "primary", "labels": TOPICS}}
ENDINGS = ('"', '",', '"}', '"\n', '"}\n')
CHAT_TEMPLATE = (
    "<|start|>date\n{{ strftime_now('%Y-%m-%d') }}<|end|>"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant\n{% if enable_thinking is not false %}<think>{% endif %}"
)
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 16}
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 24},
    "gemma3_text": {
        "sliding_window": 24,
        "head_dim": 8,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gpt_oss": {
        "head_dim": 8,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "sliding_window": 24,
    },
    "phi3": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 16,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "granitemoehybrid": MAMBA
    | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 32},
    "llama4_text": {
        "head_dim": 8,
        "attention_chunk_size": 24,
        "intermediate_size_mlp": 64,
        "num_local_experts": 2,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 24},
    "mistral3": {"model_type": "ministral3", "head_dim": 8},
    "qwen2_5_vl": {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
}
# These architectures also read images, and the settings above are those of their text part.
VISION = {
    "mistral3": {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    },
    "qwen2_5_vl": {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2},
}


def tiny_model(folder, architecture="llama", template=CHAT_TEMPLATE, seed=0, **settings):
    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=["<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [PROMPT, '{"topic": "card", "tone": "calm"}' * 9, *(r["text"] for r in ticket_rows(12))]
    texts += ['(refund)"} (fee)", why?" why!"' * 9]
    words.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|end|>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    settings = SIZES | ARCHITECTURES[architecture] | {"vocab_size": len(tokenizer)} | settings
    torch.manual_seed(seed)
    if architecture in VISION:
        settings = {"text_config": settings, "vision_config": VISION[architecture].copy()}
    config = transformers.AutoConfig.for_model(architecture, **settings)
    _class_of(config).from_config(config).save_pretrained(folder)
    return folder


def _class_of(config):
    reads_images = config.model_type in VISION
    return getattr(transformers, f"AutoModelFor{'ImageTextToText' if reads_images else 'CausalLM'}")


def predicted(model, axes, texts=TEXTS, prompt=PROMPT, **reply):
    """Return the predictions of `hf:model`, and the messages of each row."""
    template = RequestTemplate(ClassifierSetup(axes=axes, reply=reply))
    predictor = Predictor(resolve_model(f"hf:{model}"), template, prompt, is_candidate=True)
    with Session() as session:
        items = [*map(Item, texts)]
        bodies = [session.client(predictor.model).body(predictor.request(x)) for x in items]
        return session.predict(predictor, items), [body["messages"] for body in bodies]


class Oracle:
    """Plain transformers, which runs the whole conversation anew for every token that it scores."""

    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        config = transformers.AutoConfig.from_pretrained(folder)
        self.model = _class_of(config).from_pretrained(folder, dtype=torch.float32)

    def prompt(self, messages):
        chat = self.tokenizer.apply_chat_template(
            messages, tokenize=False, enable_thinking=False, add_generation_prompt=True
        )
        return chat.replace(str(date.today()), "2026-01-01")

    def labels(self, prompt, axis, labels):
        """Return the chance of each label as the first field of a reply."""
        starts = [f'{prompt}{{"{axis}": "{label}' for label in labels]
        return self.constrained([[start + end for end in ENDINGS] for start in starts])

    def constrained(self, options):
        """Return the chance that a model which may write only these texts writes each option's."""
        chances = [0.0] * len(options)

        def write(at, allowed):
            if len(owners := {option for option, _ in allowed}) == 1:
                return {owners.pop(): 1.0}
            following = sorted({tokens[at] for _, tokens in allowed})
            shares, found = [1.0], Counter()
            if len(following) > 1:
                shares = self._logits(allowed[0][1][:at])[-1, following].softmax(0).tolist()
            for token, share in zip(following, shares, strict=True):
                rest = [each for each in allowed if each[1][at] == token]
                found.update({k: share * v for k, v in write(at + 1, rest).items()})
            return found

        every = [(n, self._tokens(text)) for n, texts in enumerate(options) for text in texts]
        start = next(n for n in count() if len({tokens[n] for _, tokens in every}) > 1)
        for option, chance in write(start, every).items():
            chances[option] = chance
        return chances

    def whole(self, texts):
        """Return the likelihoods of whole texts, scaled to sum to 1."""
        totals = []
        for tokens in map(self._tokens, texts):
            logprobs = self._logits(tokens)[:-1].log_softmax(-1)
            totals.append(logprobs.gather(1, torch.tensor(tokens)[1:, None]).sum())
        return torch.stack(totals).softmax(0).tolist()

    def _tokens(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.no_grad()
    def _logits(self, tokens):
        return self.model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].double()
