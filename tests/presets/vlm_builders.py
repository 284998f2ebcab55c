"""Tiny processors and models of each family."""

import functools
from itertools import pairwise

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import daliload
from tests.builders import load, photo

TEXTS = ["What is in the picture?", "A red fox, asleep.", " Näher: 你好 ", "Two of them.\n\nBoth small", "", "USER: no"]
_PIECES = "{% for piece in turn.content %}{{ IMAGE if piece.type == 'image' else piece.text }}{% endfor %}"
TEMPLATES = {
    "smolvlm": "<s>{% for turn in messages %}{{ turn.role | capitalize }}"
    "{{ ':' if turn.content[0].type == 'image' else ': ' }}"
    + _PIECES.replace("IMAGE", "'<image>'")
    + "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}",
    "qwen": "{% if messages[0].role != 'system' %}<s>system\nBe brief.</s>\n{% endif %}"
    "{% for turn in messages %}<s>{{ turn.role }}\n"
    + _PIECES.replace("IMAGE", "'<|vision_start|><|image_pad|><|vision_end|>'")
    + "</s>\n{% endfor %}{{ '<s>assistant\\n' if add_generation_prompt else '' }}",
    "llava": "{% for turn in messages %}{{ turn.role | upper }}: "
    "{% for piece in turn.content if piece.type == 'image' %}{{ '<image>\\n' }}{% endfor %}"
    "{% for piece in turn.content if piece.type == 'text' %}{{ piece.text | trim }} {% endfor %}"
    "{{ '</s>' if turn.role == 'assistant' else '' }}{% endfor %}"
    "{{ 'ASSISTANT:' if add_generation_prompt else '' }}",
}
FAMILIES = ["smolvlm", "qwen2", "qwen2.5", "qwen3", "llava"]
SPECIALS = [
    *("<pad>", "<unk>", "<s>", "</s>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<row_1_col_1>", "<row_1_col_2>"),
    *("<|im_start|>", "<|im_end|>"),
]


def tokenizer(llama=False):
    """Byte-level, or as Llama's: a space before the first word alone, and a start token of its own."""
    words = Tokenizer(models.BPE(unk_token="<unk>" if llama else None))
    words.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first") if llama else pre_tokenizers.ByteLevel(False)
    words.decoder = decoders.Metaspace() if llama else decoders.ByteLevel()
    settings = {"special_tokens": SPECIALS, "initial_alphabet": [*pre_tokenizers.ByteLevel.alphabet(), "\n"]}
    words.train_from_iterator(TEXTS * 3, trainers.BpeTrainer(vocab_size=342, show_progress=False, **settings))
    if llama:
        words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", SPECIALS.index("<s>"))])
    named = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, **named, **{"bos_token": "<s>"} if llama else {}
    )


@functools.cache
def processor(family, splits=True):
    if family == "smolvlm":
        sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}, "do_image_splitting": splits}
        images = transformers.Idefics3ImageProcessor(**sizes)
        return transformers.Idefics3Processor(images, tokenizer(), image_seq_len=4, chat_template=TEMPLATES[family])
    if family == "llava":
        images = transformers.CLIPImageProcessor(size={"shortest_edge": 34}, crop_size={"height": 32, "width": 32})
        settings = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        return transformers.LlavaProcessor(images, tokenizer(llama=True), chat_template=TEMPLATES[family], **settings)
    images = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 32 * 32, "longest_edge": 64 * 64}, patch_size=8)
    kind = {"qwen2": "Qwen2VL", "qwen2.5": "Qwen2_5_VL", "qwen3": "Qwen3VL"}[family]
    videos = (transformers.Qwen3VLVideoProcessor if family == "qwen3" else transformers.Qwen2VLVideoProcessor)()
    return getattr(transformers, f"{kind}Processor")(images, tokenizer(), videos, chat_template=TEMPLATES["qwen"])


def model(family):
    torch.manual_seed(0)
    text = {"vocab_size": 400, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3, "pad_token_id": 0}
    vision = {"hidden_size": 32, "intermediate_size": 32, "patch_size": 8}
    if family in ("smolvlm", "llava"):
        vision |= {"image_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        text["model_type"], image = "llama", SPECIALS.index("<image>")
        if family == "llava":
            config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=image)
        else:
            config = transformers.Idefics3Config(
                vision_config=vision, text_config=text, image_token_id=image, pad_token_id=0
            )
    else:
        text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}}
        vision |= {"depth": 1, "num_heads": 2}
        kind, more = {
            "qwen2": ("Qwen2VL", {"embed_dim": 32}),
            "qwen2.5": ("Qwen2_5_VL", {"out_hidden_size": 32, "window_size": 32}),
            "qwen3": (
                "Qwen3VL",
                {"out_hidden_size": 32, "deepstack_visual_indexes": [0], "num_position_embeddings": 16},
            ),
        }[family]
        text |= {"head_dim": 16} if family == "qwen3" else {}
        names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
        ids = {f"{name}_token_id": SPECIALS.index(f"<|{token}|>") for name, token in names.items()}
        config = getattr(transformers, f"{kind}Config")(vision_config=vision | more, text_config=text, **ids)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def record(number):
    """In TRL's form, with 0 to 3 images and 1 to 3 exchanges."""
    sizes = [(70, 50), (31, 90), (24, 24), (200, 33), (64, 64)]
    images = [photo(4 * number + k, *sizes[(number + k) % 5]) for k in range(number % 4)]
    messages = [{"role": "system", "content": [{"type": "text", "text": TEXTS[3]}]}] if number % 5 == 4 else []
    exchanges = 1 + number % 3
    for exchange in range(exchanges):
        question, answer = ({"type": "text", "text": TEXTS[(number + exchange + k) % 6]} for k in range(2))
        shown = [{"type": "image"}] * len(images[exchange::exchanges])
        messages.append({"role": "user", "content": [*shown, question] if number % 2 else [question, *shown]})
        messages.append({"role": "assistant", "content": [answer]})
    return {"id": f"r{number}", "images": images, "messages": messages}


def alone(family, own, splits=True):
    """What the processor makes of one record."""
    text = processor(family, splits).apply_chat_template(own["messages"], tokenize=False)
    return processor(family, splits)(
        text=[text], images=[own["images"]] if own["images"] else None, return_tensors="pt"
    )


RECORDS = [record(number) for number in range(12)]


def vlm(family="smolvlm", **settings):
    return daliload.preset("vlm", **{"processor": processor(family), "max_length": 900, **settings})


def batches(source, recipe, rows=True, **options):
    with load(source, recipe, **{"shuffle": False, "batch_size": 3, **options}) as loader:
        return [in_rows(batch) for batch in loader] if rows else list(loader)


def in_rows(batch):
    """As if its rows had not been joined."""
    count = len(batch["__key__"])
    joined = [key for key in ("input_ids", "labels", "position_ids") if len(batch["input_ids"]) < count]
    return batch | {key: batch[key].reshape(*batch[key].shape[:-2], count, -1) for key in joined}


def spans(batch):
    """Each sample's key, row and tokens."""
    positions = batch["position_ids"].reshape(-1, *batch["input_ids"].shape)[0]
    for row, keys in enumerate(batch["__key__"]):
        bounds = [*(positions[row] == 0).nonzero().flatten().tolist(), positions.shape[1]]
        assert len(bounds) - 1 - len(keys) in (0, 1)
        yield from ((key, row, slice(*span)) for key, span in zip(keys, pairwise(bounds), strict=False))


def tokens(source, recipe, name="input_ids", **options):
    found = batches(source, recipe, **options)
    return {
        key: batch[name][row, span].tolist()
        for batch in found
        for key, row, span in spans(batch)
        if not batch["__filler__"][row]
    }


def inputs(batch):
    return {key: value for key, value in batch.items() if not key.startswith("__")}


def exchange(question, answer, images=()):
    return {"id": "a", "images": list(images), "texts": [{"user": question, "assistant": answer}]}
