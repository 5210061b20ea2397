"""Run on the made-up machine: prints the public API's shape, and what it answers, as JSON."""

import inspect
import json

import gpuwho


def shape(value):
    if inspect.isclass(value):
        public = [base for base in value.__mro__ if base.__module__ == "builtins" or base.__name__ in gpuwho.__all__]
        return {"is_a": {base.__name__: True for base in public}}
    parameters = inspect.signature(value).parameters.values()
    return {
        "required": [p.name for p in parameters if p.default is p.empty],
        "positions": {p.name: n for n, p in enumerate(parameters) if p.kind == p.POSITIONAL_OR_KEYWORD},
        "defaults": {p.name: repr(p.default) for p in parameters if p.default is not p.empty},
    }


def attributes(value):
    """Each JSON key, read as an attribute."""
    if isinstance(value, (list, tuple)):
        return [attributes(item) for item in value]
    if not hasattr(value, "to_dict"):
        return value
    classes = {
        name: True for name in ("Snapshot", "Gpu", "Process", "Lease") if isinstance(value, getattr(gpuwho, name))
    }
    return {"is_a": classes} | {key: attributes(getattr(value, key, None)) for key in value.to_dict()}


def raises(call):
    try:
        call()
    except gpuwho.GpuwhoError as error:
        return shape(type(error))
    return None


answers = {name: shape(getattr(gpuwho, name)) for name in gpuwho.__all__}
answers["snapshot(): attributes"] = attributes(gpuwho.snapshot())
answers["snapshot([1, 3], min_mem='1G').to_dict()"] = gpuwho.snapshot([1, 3], min_mem="1G").to_dict()
answers["wait(any=True, mem_free='20G')"] = attributes(gpuwho.wait(any=True, mem_free="20G", timeout=30))
answers["turn()"] = gpuwho.turn()
with gpuwho.job("from-python", gpus=4) as window:
    answers["job(): id"] = window.id
    answers["job(): a JobWindow"] = isinstance(window, gpuwho.JobWindow)
answers["job().summary()"] = window.summary()
answers["snapshot(9)"] = raises(lambda: gpuwho.snapshot(9))
answers["wait(0, timeout=0.2)"] = raises(lambda: gpuwho.wait(0, timeout=0.2))
print(json.dumps(answers))
