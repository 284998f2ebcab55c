"""The samples of a packed row do not see one another, under any attention."""

import copy
import functools
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from transformers import modeling_flash_attention_utils as dispatch

import daliload
from tests.builders import load
from tests.presets.vlm_builders import FAMILIES, RECORDS, alone, batches, in_rows, inputs, model, processor, spans, vlm

ATTENTIONS = pytest.mark.parametrize("attention", ["eager", "sdpa", "flash_attention_2"])


def dense(q, k, v, softmax_scale=None, causal=False):
    q, k, v = (own.transpose(1, 2) for own in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=softmax_scale).transpose(
        1, 2
    )


def of_any_lengths(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale=None, causal=False):
    assert (cu_seqlens_q.dtype, int(cu_seqlens_q[-1])) == (torch.int32, len(q))
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_k.diff().max()
    bounds = pairwise(cu_seqlens_q.tolist())
    return torch.cat([dense(q[None, a:b], k[None, a:b], v[None, a:b], softmax_scale, causal)[0] for a, b in bounds])


@pytest.fixture
def attending(monkeypatch):
    """Sets a model's attention. Flash attention is transformers' own dispatch, over kernels in plain torch."""
    kernels = dense, of_any_lengths, None, dispatch._pad_input, dispatch._unpad_input
    monkeypatch.setattr(dispatch, "_lazy_imports", lambda *_, **__: kernels)
    monkeypatch.setattr(dispatch, "_loaded_implementation", None)

    def change(network, attention):
        for module in network.modules():
            if hasattr(module, "config"):
                module.config._attn_implementation_internal = attention
        return network

    return change


@ATTENTIONS
@pytest.mark.parametrize(("rows", "flatten"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_packed_rows_logits_are_those_of_its_samples_alone(attending, family, rows, flatten, attention):
    batch, tiny = first_batch(family, rows, flatten), model(family)
    assert max(map(len, batch["__key__"])) > 1
    with torch.no_grad():
        logits = attending(copy.deepcopy(tiny), attention)(**inputs(batch)).logits.view(rows, 400, 400)
        pixels = batch["pixel_values"]
        pixels = pixels[pixels.flatten(2).any(2)] if family == "smolvlm" else pixels
        for key, row, span in spans(in_rows(batch)):
            own = alone(family, RECORDS[int(key[1:])])
            if "pixel_values" in own:  # The loader's, whose rounding a random model would magnify.
                count = own["pixel_values"].shape[1 if family == "smolvlm" else 0]
                own["pixel_values"], pixels = pixels[:count].view_as(own["pixel_values"]), pixels[count:]
            assert (logits[row, span] - tiny(**own).logits[0]).abs().max() < 1e-3, key


@functools.cache
def first_batch(family, rows, flatten):
    return batches(RECORDS[:10], vlm(family, flatten=flatten, max_length=400), rows=False, batch_size=rows)[0]


class Packed(daliload.Recipe):
    fields, capacity = {"ids": daliload.Field("ids")}, 16

    def lengths(self, samples):
        return np.array([len(ids) for ids in samples.arrays("ids")])

    def plan(self, samples, random):
        ids = samples.arrays("ids")
        positions = samples.joined("ids", [np.arange(len(own)) for own in ids], 16, 0)
        return {"input_ids": samples.joined("ids", ids, 16, 0), "position_ids": positions}

    def finish(self, batch):
        return batch | daliload.attention_keys(batch["position_ids"])


@ATTENTIONS
def test_a_users_packing_recipe_gets_the_same_keys(attending, attention):
    items = [{"ids": np.arange(length) + 10 * length} for length in (9, 7, 6, 5, 3)]
    (batch,) = load(items, Packed(), batch_size=2)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "initializer_range": 0.3}
    tiny = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, num_hidden_layers=1, **sizes))
    logits = attending(copy.deepcopy(tiny), attention)(**inputs(batch)).logits
    for ids in (torch.from_numpy(item["ids"]) for item in items):
        found = logits[torch.isin(batch["input_ids"], ids)]
        assert (found - tiny(ids[None]).logits[0]).abs().max() < 1e-3


def test_rows_are_not_packed_for_a_model_with_recurrent_layers(tmp_path):
    processor("qwen3").save_pretrained(tmp_path)
    transformers.Qwen3_5Config().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"recurrent layers.*packing=False"):
        vlm(processor=tmp_path)
    assert "cu_seq_lens_q" not in batches(RECORDS, vlm(processor=tmp_path, packing=False))[0]
