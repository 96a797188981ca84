"""Real Hugging Face models and collators, against a tap on the loss itself."""

from collections import Counter

import pytest
import torch
import transformers
from helpers import BOS, EOS, PAD, VOCABULARY, codes, column, documents, update
from torch.utils.data import DataLoader

from exposure import Recorder
from exposure.analysis import audit

DOCS = [[token + 1 for token in doc[:-1]] + [EOS] for doc in documents(24)]
DOCS += DOCS[:3]
SIZES = {
    "vocab_size": VOCABULARY + 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": PAD,
    "eos_token_id": EOS,
    "bos_token_id": BOS,
}


def tokenizer(side):
    names = ["[PAD]", "[SEP]", "[CLS]", "[MASK]", "[UNK]", *map(str, range(5, VOCABULARY + 1))]
    return transformers.BertTokenizer({n: i for i, n in enumerate(names)}, padding_side=side)


@pytest.fixture
def terms(monkeypatch):
    """How many targets each call of cross_entropy did not ignore."""
    counts, cross_entropy = [], torch.nn.functional.cross_entropy

    def tap(logits, targets, *args, **kwargs):
        counts.append(int((targets != -100).sum()))
        return cross_entropy(logits, targets, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "cross_entropy", tap)
    return counts


@pytest.mark.parametrize("kind", ["right", "left", "flattened", "masked"])
def test_counts_equal_what_the_loss_saw(run, terms, kind):
    torch.manual_seed(0)
    if kind == "masked":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    else:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    if kind == "flattened":
        collator = transformers.DataCollatorWithFlattening()
    else:
        side = "left" if kind == "left" else "right"
        collator = transformers.DataCollatorForLanguageModeling(tokenizer(side), kind == "masked")
    loader = DataLoader([{"input_ids": doc} for doc in DOCS], 9, shuffle=True, collate_fn=collator)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []

    with Recorder(run, model=model.eval(), optimizer=optimizer) as rec:
        for _ in range(3):
            for batch in rec.wrap(loader):
                loss = model(**batch).loss
                loss.backward()
                update(optimizer)
                losses.append(loss.item())

    result, expected = audit(run), Counter()
    for doc, copies in Counter(map(tuple, DOCS)).items():
        expected[3 * copies] += len(doc)
    assert (result.identity, result.multiplicity, codes(result)) == ("document", expected, set())
    assert column(run, "SELECT loss_tokens FROM steps ORDER BY step") == terms
    assert column(run, "SELECT loss FROM steps ORDER BY step") == losses
    assert result.manifest["model"]["n_params"] == model.num_parameters()
    assert result.manifest["model"]["eos_id"] == EOS


def test_shifted_labels_given_to_a_model_that_shifts_them_again(run, terms):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    windows = torch.arange(5, 49).reshape(4, 11)
    with Recorder(run, model=model) as rec:
        model(input_ids=windows[:, :-1], labels=windows[:, 1:]).loss.backward()
        rec.step()
    result = audit(run)
    assert result.loss_tokens == terms[0] == 36
    assert "unrelated_labels" in codes(result, "warning")
