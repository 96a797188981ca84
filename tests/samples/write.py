"""Has each format's own library write the samples in this folder.

Run `python write.py text`, then `python write.py NAME` with that library installed. The versions
that wrote the samples: megatron-core 0.16.1, datatrove 0.10.1, dolma 1.2.1, tokenizers 0.23.3.
"""

import json
import os
import sys
from pathlib import Path

EOS, EOS_TEXT = 50256, "<|endoftext|>"
FERRY = "The ferry left at six . Nobody on the quay waved , and the gulls stayed behind ."
TEXTS = {
    "ferry": FERRY,
    "bread": "Mix flour , water and salt . Wait a day . Bake it hot , and let it cool on a rack .",
    "short": "Yes",
    'clock, "old"': "The clock in the hall runs slow . We leave early , and are still late .",
    "ferry again": FERRY,
    "café": "Un café , s'il vous plaît . 雨 fell all day on the tin roof .",
}


def documents():
    vocabulary = json.loads(Path("tokenizer.json").read_bytes())["model"]["vocab"]
    return [[*map(vocabulary.get, text.split()), EOS] for text in TEXTS.values()]


def text():
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = sorted({word for text in TEXTS.values() for word in text.split()})
    # Spread out, so that both bytes of an id are in use.
    vocabulary = {word: 11 + 811 * place for place, word in enumerate(words)} | {EOS_TEXT: EOS}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json", pretty=False)
    lines = (json.dumps({"id": name, "text": text}) + "\n" for name, text in TEXTS.items())
    Path("documents.jsonl").write_text("".join(lines))


def megatron():
    import numpy as np
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    Path("megatron").mkdir(exist_ok=True)
    whole = IndexedDatasetBuilder("megatron/whole.bin", np.uint16)
    sentences = IndexedDatasetBuilder("megatron/sentences.bin", np.int32)
    modes = IndexedDatasetBuilder("megatron/modes_no_eos.bin", np.uint16, multimodal=True)
    for document in documents():
        whole.add_document(torch.tensor(document), [len(document)])
        for part in torch.tensor(document).split(7):
            sentences.add_item(part)
        sentences.end_document()
        modes.add_document(torch.tensor(document[:-1]), [len(document) - 1], [0])
    whole.finalize("megatron/whole.idx")
    sentences.finalize("megatron/sentences.idx")
    modes.finalize("megatron/modes_no_eos.idx")


def datatrove():
    from datatrove.data import Document
    from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer, TokenizedFile

    step = DocumentTokenizer(
        "datatrove/narrow",
        "tokenizer.json",
        save_filename="web",
        eos_token=EOS_TEXT,
        save_loss_metadata=True,
        shuffle_documents=False,
    )
    rows = [Document(text, name) for name, text in TEXTS.items()]
    for rank, share in enumerate((rows[:4], rows[4:], [])):  # the last task gets no documents
        step.run(share, rank, 3)
    wide = TokenizedFile("datatrove", "wide.ds", save_final_metadata=True, token_size=4)
    for document in documents():
        wide.write(document, None)
    wide.close()


def dolma():
    import numpy as np
    from dolma.tokenizer.data_types import TokenizerOutput
    from dolma.tokenizer.memmap_writer import MemmapWriter

    for dtype in ("uint16", "uint32"):
        with MemmapWriter(f"dolma/{dtype}", np.dtype(dtype), max_tokens=1000) as writer:
            for line, (name, document) in enumerate(zip(TEXTS, documents(), strict=True), 1):
                writer.write(TokenizerOutput.from_tokens(name, "documents.jsonl", line, document))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    {write.__name__: write for write in (text, megatron, datatrove, dolma)}[sys.argv[1]]()
