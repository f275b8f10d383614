"""Chat models with random weights and a tokenizer of their own, small enough to make in a test."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.tickets import PROMPT, ticket_rows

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
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 24},
    "gemma3_text": {
        "sliding_window": 24,
        "head_dim": 8,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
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
    words.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|end|>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    settings = SIZES | ARCHITECTURES[architecture] | {"vocab_size": len(tokenizer)} | settings
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(architecture, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
