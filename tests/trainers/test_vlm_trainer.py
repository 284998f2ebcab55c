"""transformers' Trainer on packed conversations."""

import pytest
import torch

from tests.builders import load
from tests.presets.vlm_builders import RECORDS, batches, inputs, model, vlm
from tests.trainers.runs import trainer

ARGUMENTS = {"num_train_epochs": 1, "save_steps": 1, "learning_rate": 0.01, "gradient_accumulation_steps": 1}


@pytest.mark.parametrize(("family", "flatten"), [("smolvlm", False), ("qwen2.5", True), ("llava", False)])
def test_training_resumes_exactly_and_evaluation_leaves_padding_out(tmp_path, family, flatten):
    recipe, weights = vlm(family, max_length=200, flatten=flatten), []
    for checkpoint in (None, str(tmp_path / "checkpoint-1")):
        with load(RECORDS, recipe, batch_size=2, max_error_rate=1) as loader:
            own = trainer(tmp_path, loader, model(family), arguments=ARGUMENTS)
            own.train(checkpoint)
            assert own.state.global_step == len(loader) > 1
        weights.append(torch.nn.utils.parameters_to_vector(own.model.parameters()))
    assert torch.equal(*weights)
    assert not torch.equal(weights[0], torch.nn.utils.parameters_to_vector(model(family).parameters()))
    saved = type(own.model).from_pretrained(tmp_path / f"checkpoint-{len(loader)}")
    assert torch.equal(weights[0], torch.nn.utils.parameters_to_vector(saved.parameters()))

    rows = len(batches(RECORDS, recipe, batch_size=1, max_error_rate=1))
    (whole,) = batches(RECORDS, recipe, batch_size=rows, max_error_rate=1)
    with torch.no_grad():
        expected = own.model.eval()(**inputs(whole)).loss.item()
    with load(RECORDS, recipe, batch_size=rows + 2, shuffle=False, max_error_rate=1) as loader:
        assert own.evaluate(loader)["eval_loss"] == pytest.approx(expected, rel=1e-4)
