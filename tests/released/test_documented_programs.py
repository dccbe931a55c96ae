"""The programs and the names that a392d76's docs show still work, after the upgrade steps of CHANGELOG.md."""

from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from hydra.utils import get_object
from released.documented import arguments
from small_scenes import write_recording

DOCUMENTED = Path(__file__).parent / "a392d76/documented"

# Each upgrade step is a page, the code that it showed, and the code to write instead.
UPGRADES: list[tuple[str, str, str]] = []
# The names that are gone, and the arguments, as in "lightning_coral.Class.method argument".
REMOVED = {"lightning_coral.MixtureHead max_damping"}


def program(page):
    """The page's blocks of code, upgraded."""
    code = (DOCUMENTED / f"{page}.txt").read_text()
    for upgraded_page, old, new in UPGRADES:
        if upgraded_page == page:
            assert old in code
            code = code.replace(old, new)
    return code.split("# %%\n")


def execute(*blocks, **names):
    names["__name__"] = "documented"
    exec("".join(blocks), names)
    return names


def share_inside(lower, target, upper):
    return ((lower <= target) & (target <= upper)).float().mean().item()


@pytest.fixture(autouse=True)
def _seeded_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def test_the_readme_and_the_pages_that_go_on_from_it():
    names = execute(program("readme")[0], *program("guide"))
    assert share_inside(names["lower"], names["y"][:1000], names["upper"]) == pytest.approx(0.8, abs=0.03)
    assert names["expected_visits"].median().item() == pytest.approx(10, rel=0.2)

    imports = "from lightning.pytorch.callbacks import ModelCheckpoint\nfrom lightning_coral import *\n"
    assert len(execute(imports, *program("callbacks"), *program("integrations"))["callbacks"]) == 4

    decoding = program("deployment")[0].partition("program = ")[0].replace("import onnxruntime", "")
    names = execute(program("readme")[0], decoding)
    assert len(names["served"](names["x"][:8])) == 5


def test_the_reference():
    names = execute(*program("api"))
    assert share_inside(names["low"], names["target"], names["high"]) > 0.7


def test_migrating_and_geometry():
    box = trimesh.creation.box()
    box.export("scene.ply")
    vertices = torch.tensor(box.vertices, dtype=torch.float32)
    points = (0.9 * vertices[:2]).requires_grad_()
    given = {"gt_verts": vertices, "gt_faces": torch.tensor(box.faces), "extend": torch.tensor([-1.0, 1] * 3)}
    given |= {"points_t": points.detach(), "points_q": vertices[None], "lengths_q": torch.tensor([8])}
    assert execute(*program("migrating"), **given)["result"].rri > 0

    imports = "from lightning_coral.geometry import point_mesh_distance\n"
    views = {"view_a": vertices[:1], "view_b": vertices, "view_c": vertices[:2]}
    assert execute(imports, *program("geometry"), points=points, **views)["best"] == 1


def test_the_planner_on_a_recording():
    write_recording(Path("kitchen"))
    (capture,) = execute(*program("recordings"))["captures"]
    ranking, look_away, rolling_out = program("planner")
    assert execute(look_away, rolling_out.replace("from my import look_away", ""))["rollouts"].picks["mine"].size

    pose = np.eye(4)
    pose[2, 3] = -2
    best = execute(ranking, depth=np.full((48, 64), 1.8), K=capture.intrinsics, pose=pose)["best"]
    assert best.interval[0] <= best.interval[1]


def test_the_start_of_a_scan():
    assert program("readme")[1] == program("scanning")[0]
    two_views = program("scanning")[0].replace("while view :=", "if view :=")
    assert len(execute(two_views)["scanner"].points()) > 0


def test_the_names_and_their_arguments():
    lost = set()
    for line in (DOCUMENTED / "names.txt").read_text().splitlines():
        name, *documented = line.split()
        try:
            current = arguments(get_object(name))
        except ImportError:
            lost.add(name)
        else:
            lost |= {f"{name} {argument}" for argument in documented if argument not in current}
    assert lost == REMOVED
