"""Each operator of PyTorch's own database gives on CUDA tensors what it gives on the CPU, in single precision.

`OPINFO_SAMPLES=N` tries only N of each operator's samples, evenly spread.
"""

import os

import pytest
import torch
from _understudy_torch._random import host_seed
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

OPERATORS = [operator for operator in op_db if torch.float32 in operator.supported_dtypes("cuda")]


def to_cpu(value):
    """Copies a tensor with its strides and its whole storage, which some operators look at."""
    if isinstance(value, torch.Tensor) and value.is_cuda and value.layout is torch.strided:
        whole = torch.empty(0, dtype=value.dtype, device="cuda").set_(value.untyped_storage()).cpu()
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())
    if isinstance(value, torch.Tensor):
        return value.cpu()
    return "cpu" if isinstance(value, (str, torch.device)) and str(value).startswith("cuda") else value


def seed_alike(seed):
    """Seeds the CUDA and the CPU generator so that their next draws are the same."""
    torch.cuda.manual_seed(seed)
    torch.default_generator.manual_seed(host_seed(seed, 0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.full_name)
def test_operator(operator, monkeypatch):
    torch.manual_seed(0)
    samples = list(operator.sample_inputs("cuda", torch.float32, set_seed=False))
    wanted = int(os.environ.get("OPINFO_SAMPLES", len(samples)))
    chosen = sorted({(2 * part + 1) * len(samples) // (2 * wanted) for part in range(wanted)})
    assert chosen
    # The database seeds random operators itself.
    monkeypatch.setattr(torch, "manual_seed", seed_alike)
    for sample in (samples[index] for index in chosen):
        args = (sample.input, *sample.args)
        cpu_args, cpu_kwargs = tree_map(to_cpu, (args, sample.kwargs))
        actual = operator(*args, **sample.kwargs)
        expected = operator(*cpu_args, **cpu_kwargs)
        for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            # Their values are whatever the memory held.
            if "empty" in operator.name:
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            else:
                torch.testing.assert_close(ours, theirs, check_device=False, equal_nan=True)
