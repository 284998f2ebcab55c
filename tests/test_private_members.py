"""The private members of other libraries that daliload relies on. If an upgrade breaks one, its test names it."""

import inspect
import re

import datasets
import torch
from nvidia.dali import Pipeline, fn, ops
from nvidia.dali import pipeline as dali_pipeline
from nvidia.dali.plugin.numba import NumbaFunction
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from daliload.pipeline.internals import operators_of
from tests.builders import ROOT


def test_dali_has_pipeline_shutdown_and_lists_its_operators_in_ops():
    with Pipeline(1, 1, None) as pipeline:
        pipeline.set_outputs(fn.copy(fn.external_source(name="x")))
    pipeline.serialize()
    assert ("Copy", "cpu") in operators_of(pipeline)
    assert callable(pipeline._shutdown)


def test_dali_splits_and_merges_in_fn_conditional_and_its_iterator_gathers_in_get_outputs():
    assert callable(fn._conditional.split)
    assert callable(fn._conditional.merge)
    assert "self._get_outputs()" in inspect.getsource(DALIGenericIterator.__next__)
    assert "self._pipes[i].exec_dynamic" in inspect.getsource(DALIGenericIterator.__next__)


def test_torch_copies_many_tensors_in_foreach_copy():
    torch._foreach_copy_(copies := [torch.zeros(1), torch.zeros(2)], [torch.ones(1), torch.ones(2)])
    assert [copy.tolist() for copy in copies] == [[1], [1, 1]]


def test_dalis_numba_operator_compiles_in_get_run_fn_cpu_and_get_setup_fn_cpu():
    assert {"_get_run_fn_cpu", "_get_setup_fn_cpu"} <= set(dir(NumbaFunction))


def test_numba_compiles_through_the_two_methods_that_kernels_replace():
    from numba.core.dispatcher import Dispatcher

    assert "self.compile(" in inspect.getsource(Dispatcher._compile_for_args)
    assert "self.compile(" in inspect.getsource(Dispatcher.get_call_template)


def test_transformers_trainer_finds_its_place_in_init_training_state():
    from transformers import Trainer

    assert "resume_from_checkpoint" in inspect.signature(Trainer._init_training_state).parameters
    assert "_internal_call" in inspect.signature(Trainer.save_model).parameters


def test_a_hub_data_sets_fingerprint_follows_its_selection():
    dataset = datasets.Dataset.from_dict({"a": [1, 2]})
    assert dataset._fingerprint != dataset.select([1])._fingerprint


def test_dali_has_what_a_users_own_graph_needs():
    parameters = list(inspect.signature(ops._OperatorInstance.__init__).parameters)
    assert parameters == ["self", "inputs", "arg_inputs", "arguments", "_processed_arguments", "op"]
    assert callable(dali_pipeline._preprocess_pipe_func) and callable(dali_pipeline._preprocess_pipe_object)
    assert Pipeline(1, 1, None)._definition_frame_start == 0


def test_torchvisions_policies_list_their_operations():
    from torchvision import transforms
    from torchvision.transforms import v2

    assert transforms.AutoAugment()._augmentation_space(10, (8, 8)).keys() == v2.AutoAugment._AUGMENTATION_SPACE.keys()
    assert v2.AutoAugment()._policies == transforms.AutoAugment().policies


def test_torch_makes_shared_memory_in_new_shared():
    assert torch.UntypedStorage._new_shared(8).is_shared()


def test_no_other_module_reaches_into_another_object():
    reaching = {
        str(path.relative_to(ROOT / "daliload"))
        for path in (ROOT / "daliload").rglob("*.py")
        if re.search(
            r"(?<!self)(?<!cls)(?<!super\(\))(?<=[\w)])\._(?!_|replace|make|asdict|fields|target_|exit)",
            path.read_text(),
        )
    }
    own_class = {
        "presets/text/bert.py",
        "sources/indexing/dataset.py",
        "loader/loader.py",
        "sources/content/members.py",
    }
    own_class |= {"presets/vlm/conversations.py", "recipes/fields.py", "drop_in/torch_loader/loader.py"}
    own_class |= {"drop_in/compose/program.py", "sources/videos/video.py"}
    assert reaching - own_class == {
        "base/identity.py",
        "drop_in/compose/forms.py",
        "drop_in/compose/policies.py",
        "drop_in/compose/rules.py",
        "drop_in/torch_loader/fetching.py",
        "drop_in/torch_loader/frameworks.py",
        "drop_in/torch_loader/running.py",
        "drop_in/torch_loader/transport.py",
        "loader/frameworks.py",
        "pipeline/internals.py",
        "pipeline/tensors.py",
        "sources/formats/objects.py",
    }


def test_lightning_and_accelerate_have_what_their_repairs_use():
    from accelerate import Accelerator
    from lightning.pytorch.loops import _FitLoop

    assert "self._combined_loader" in inspect.getsource(_FitLoop._load_combined_loader_states)
    assert Accelerator()._schedulers == Accelerator()._dataloaders == []
