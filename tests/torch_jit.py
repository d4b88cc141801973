"""TorchScript's writers and loader, which the latest torch keeps only under private names. They are test oracles."""

import types
import warnings

import pytest

torch = pytest.importorskip("torch")


def script_module(module):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit._script.script(module)


def trace_module(module, inputs):
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return torch.jit._trace.trace(module, inputs, check_trace=False)


def freeze_module(scripted):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit._freeze.freeze(scripted.eval())


def save_module(module, path):
    """Save `module`, which is scripted first if it is an eager module, and return `path`."""
    with warnings.catch_warnings(action="ignore"):
        script_module(module).save(str(path))
    return path


def load_module(path):
    """Load a trusted file in torch, which runs its code."""
    with warnings.catch_warnings(action="ignore"):
        return torch.jit._serialization.load(str(path), map_location="cpu").eval()


def compile_function(source, names):
    """The TorchScript function `forward` in `source`, whose globals are `names`."""
    unit = torch._C.CompilationUnit()
    with warnings.catch_warnings(action="ignore"):
        unit.define(source, torch._jit_internal.createResolutionCallbackFromEnv(types.SimpleNamespace(**names)))
    return unit.find_function("forward")


class TorchRuntime:
    """A trusted TorchScript file running in torch, with `reset` and `step`. Its first output is the action."""

    def __init__(self, path):
        self.path = path

    def reset(self):
        self.module = load_module(self.path)
        for name in ("reset", "reset_memory"):
            if hasattr(self.module, name):
                getattr(self.module, name)()

    def step(self, obs):
        with torch.no_grad(), torch.jit.optimized_execution(False):
            outputs = self.module(torch.tensor(obs)[None])
        return (outputs[0] if isinstance(outputs, tuple) else outputs).numpy().ravel().copy()
