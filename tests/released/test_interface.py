"""A program written against a release keeps working. The interface may grow, but nothing in it may go or change."""

from hydra.utils import get_object
from released.interface import config_keys, logged_names, parameters


def breaks(released, current):
    """The parameters of `released` that a call can no longer rely on, and new ones that it would have to give."""
    positional = [parameter for parameter in released if parameter.startswith("POSITIONAL")]
    moved = [old for old, new in zip(positional, current, strict=False) if old != new]
    required = [new for new in current if new not in released and "=" not in new and not new.startswith("VAR_")]
    return moved + [old for old in released if old not in current] + required


def test_a_break_is_recognised():
    a, b, c = "POSITIONAL_OR_KEYWORD a", "POSITIONAL_OR_KEYWORD b=1", "KEYWORD_ONLY c=2"
    assert not breaks([a, b], [a, b, c])
    for current in ([a], [b, a], [a, "POSITIONAL_OR_KEYWORD b=2"], [a, "KEYWORD_ONLY b=1"], [a, b, "KEYWORD_ONLY c"]):
        assert breaks([a, b], current)


def test_signatures(pinned):
    released = pinned["signatures"]
    for name in filter(lambda name: name.endswith("Loss"), released):  # None now stands for the released default
        first, _, default = released[name][0].partition("=")
        assert get_object(name)().num_classes == int(default)
        released[name][0] = f"{first}=None"
    current = {name: parameters(get_object(name)) for name in released}
    assert not {name: found for name in released if (found := breaks(released[name] or [], current[name] or []))}


def test_config_keys(pinned):
    lost = {choice: set(keys) - set(config_keys(choice)) for choice, keys in pinned["config_keys"].items()}
    assert not any(lost.values()), lost


def test_logged_names(pinned, main_job):
    """The sample had 15 classes, and this run may have fewer."""
    released = {name for name in pinned["logged_names"]["run"] if not name.startswith("warmup/class_count_1")}
    assert released <= set(logged_names(main_job.folder))
