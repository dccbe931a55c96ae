"""Each layout is written here as its publishers describe it, from captures whose values are known."""

import runpy
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from small_scenes import write_recording

from lightning_coral.nbv import SceneData, read_recording
from lightning_coral.nbv.scenes.sources import mesh_sources

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "room"
    return folder, write_recording(folder, frames=12)


@pytest.fixture
def captures(original):
    return original[1]


def save_depth(path, capture, per_metre=1000, missing=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.where(capture.depth < 13, capture.depth * per_metre, missing).round().astype(np.uint16))


def save_text(path, matrix, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, matrix, **{"fmt": "%f"} | options)


def padded(intrinsics):
    return np.block([[intrinsics, np.zeros((3, 1))], [np.zeros(3), 1]])


def seven_scenes(folder, captures):
    for index, capture in enumerate(captures):
        frame = folder / f"seq-{index // 5 + 1:02d}/frame-{index % 5:06d}"
        save_depth(frame.with_suffix(".depth.png"), capture, missing=65535)
        save_text(frame.with_suffix(".pose.txt"), capture.pose, fmt="%.7e", delimiter="\t", newline="\t\r\n")
        cv2.imwrite(str(frame.with_suffix(".color.png")), np.zeros((4, 4, 3), np.uint8))
    (folder / "TrainSplit.txt").write_text("sequence1\nsequence2\n")
    (folder / "seq-01.zip").touch()


def three_d_match(folder, captures):
    seven_scenes(folder, captures)
    save_text(folder / "camera-intrinsics.txt", captures[0].intrinsics)


def scannet_python(folder, captures):
    for index, capture in enumerate(captures):
        save_depth(folder / f"depth/{index}.png", capture)
        save_text(folder / f"pose/{index}.txt", capture.pose)
    save_text(folder / "intrinsic/intrinsic_depth.txt", padded(captures[0].intrinsics))
    save_text(folder / "intrinsic/intrinsic_color.txt", padded(captures[0].intrinsics * [[2], [2], [1]]))


def scannet_cpp(folder, captures):
    for index, capture in enumerate(captures):
        save_depth(folder / f"frame-{index:06d}.depth.pgm", capture, per_metre=2000)
        save_text(folder / f"frame-{index:06d}.pose.txt", capture.pose)
    matrix = " ".join(map(str, padded(captures[0].intrinsics).flat))
    info = f"m_sensorName = StructureSensor\nm_depthShift = 2000\nm_calibrationDepthIntrinsic = {matrix} \n"
    (folder / "_info.txt").write_text(info)


def tum(folder, captures):
    index, truth = ["# depth maps", "# timestamp filename"], ["# timestamp tx ty tz qx qy qz qw"]
    for number, capture in enumerate(captures):
        time = 1305031102.160407 + number / 10
        save_depth(folder / f"depth/{time:.6f}.png", capture, per_metre=5000)
        index.append(f"{time:.6f} depth/{time:.6f}.png")
        w, *xyz = trimesh.transformations.quaternion_from_matrix(capture.pose)
        truth.append(f"{time - 0.007:.4f} 9 9 9 0 0 0 1")
        truth.append(" ".join(f"{x:.6f}" for x in (time + 0.003, *capture.pose[:3, 3], *xyz, w)))
    (folder / "depth.txt").write_text("\n".join(index) + "\n")
    (folder / "groundtruth.txt").write_text("\n".join(truth) + "\n")


WITH_INTRINSICS, WITHOUT = [three_d_match, scannet_python, scannet_cpp], [seven_scenes, tum]


def assert_same(found, expected):
    for ours, true in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.depth, np.where(true.depth < 13, true.depth, 0), atol=6e-4)
        np.testing.assert_allclose(ours.pose, true.pose, atol=1e-5)
        np.testing.assert_allclose(ours.intrinsics, true.intrinsics, atol=1e-5)


def views(folder, cache, **rig):
    data = SceneData(test_meshes=folder, rig={"layout": "room", **rig}, cache_dir=cache, surface_samples=100)
    data.prepare_test_data()
    if data.skipped:
        raise ValueError(*data.skipped.values())
    [scene] = data.unseen_scenes
    labels = scene.labels()
    return labels.observe(np.flatnonzero(labels.valid), np.arange(0)).captures


@pytest.mark.parametrize("write", WITH_INTRINSICS + WITHOUT)
def test_a_layout_is_read_and_asks_for_what_it_lacks(write, original, captures, tmp_path):
    write(folder := tmp_path / "scans/room", captures)
    intrinsics = captures[0].intrinsics if write in WITHOUT else None
    assert_same(read_recording(folder, intrinsics), captures)
    assert_same(read_recording(folder, intrinsics, start=1, step=5), captures[1::5])
    with pytest.raises(ValueError, match=r"one reference mesh.*fuse_mesh\.py"):
        views(folder.parent, tmp_path / "cache")
    shutil.copy(original[0] / "mesh.ply", folder)
    if write in WITHOUT:
        with pytest.raises(ValueError, match="lacks the depth camera's intrinsics"):
            read_recording(folder)
        with pytest.raises(ValueError, match=r"data\.rig\.intrinsics"):
            views(folder.parent, tmp_path / "cache")
    assert_same(views(folder.parent, tmp_path / "cache", intrinsics=intrinsics), captures)
    assert_same(views(folder, tmp_path / "cache", intrinsics=intrinsics, frame_step=2), captures[::2])


def test_a_sequence_shares_its_scenes_files_unless_it_has_a_mesh(original, captures, tmp_path):
    three_d_match(folder := tmp_path / "room", captures)
    shutil.copy(original[0] / "mesh.ply", folder)
    assert_same(views(folder / "seq-02", tmp_path / "cache"), captures[5:10])
    shutil.move(folder / "mesh.ply", folder / "seq-01")
    (folder / "seq-01.zip").unlink()
    assert [source.name for source in mesh_sources(folder)] == ["seq-01", "seq-02", "seq-03"]


def test_scannets_meshes_and_lost_frames(original, captures, tmp_path, capsys):
    scannet_python(folder := tmp_path / "scene0000_00", captures)
    shutil.copy(original[0] / "mesh.ply", folder / "scene0000_00_vh_clean_2.ply")
    for other in ("_vh_clean.ply", "_vh_clean_2.labels.ply", ".sens"):
        (folder / f"scene0000_00{other}").touch()
    (folder / "pose/0.txt").write_text("-inf -inf -inf -inf\n" * 4)
    (folder / "pose/1.txt").write_text("-1.#INF -1.#INF -1.#INF -1.#INF\n" * 4)
    (folder / "pose/2.txt").write_text("-nan(ind) -nan(ind) nan(snan) -nan(ind)\n" * 4)
    (folder / "pose/3.txt").write_text("0 0 0 0\n" * 4)
    assert_same(views(folder, tmp_path / "cache"), captures[4:])
    assert_same(read_recording(folder), captures[4:])
    assert capsys.readouterr().err.count("Left out 4 of the 12 frames") == 2


def test_3dmatchs_demo_keeps_its_intrinsics_above_the_frames(captures, tmp_path):
    three_d_match(tmp_path, captures[:5])
    assert_same(read_recording((tmp_path / "seq-01").rename(tmp_path / "rgbd-frames")), captures[:5])


def test_our_exporter_unpacks_a_scannet_file(captures, tmp_path):
    intrinsics = padded(captures[0].intrinsics)
    matrices = np.array([2 * intrinsics, np.eye(4), intrinsics, np.eye(4)], "<f4").tobytes()
    content = struct.pack("<IQ", 4, 6) + b"sensor" + matrices + struct.pack("<2i4IfQ", 2, 1, 128, 96, 64, 48, 1000, 3)
    for capture in captures[:3]:
        depth = zlib.compress(np.where(capture.depth < 13, capture.depth * 1000, 0).round().astype("<u2").tobytes())
        content += capture.pose.astype("<f4").tobytes() + struct.pack("<4Q", 0, 0, 4, len(depth)) + b"jpeg" + depth
    export = runpy.run_path(Path(__file__).parents[4] / "scripts/export_scannet.py")["export"]

    (tmp_path / "scene.sens").write_bytes(content[:-9])
    with pytest.raises(ValueError, match="cut off"):
        export(tmp_path / "scene.sens")
    assert [path.name for path in tmp_path.iterdir()] == ["scene.sens"]

    (tmp_path / "scene.sens").write_bytes(content)
    export(tmp_path / "scene.sens")
    assert_same(read_recording(tmp_path), captures[:3])
    with pytest.raises(FileExistsError):
        export(tmp_path / "scene.sens")


def test_tums_images_without_a_pose_are_left_out(captures, tmp_path):
    tum(tmp_path, captures)
    lines = (tmp_path / "groundtruth.txt").read_text().splitlines()
    (tmp_path / "groundtruth.txt").write_text("\r\n".join(lines[:2:-1]).replace(" ", ", "), "utf-8-sig")
    assert_same(read_recording(tmp_path, captures[0].intrinsics), captures[1:])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("groundtruth.txt", None, "lacks groundtruth.txt"),
        ("groundtruth.txt", "", "timestamp tx ty tz"),
        ("groundtruth.txt", "1,5 0 0 0 0 0 0 1", "decimal points"),
        ("groundtruth.txt", "1305031102.16 0 0 0 1 2 3 4", "unit quaternions"),
        ("groundtruth.txt", "0.16 0 0 0 0 0 0 1", "one clock"),
        ("depth.txt", "depth/1.png", "timestamp filename"),
        ("depth.txt", "1305031102.16 depth/1.png", r"lacks .*1\.png"),
        ("camera-intrinsics.txt", "525 525", r"camera-intrinsics\.txt: Intrinsics must be"),
    ],
)
def test_a_bad_file_is_named(captures, tmp_path, name, text, message):
    tum(tmp_path, captures[:2])
    (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_recording(tmp_path, captures[0].intrinsics)


def test_a_wrong_scale_or_image_size_is_refused(original, captures, tmp_path):
    tum(folder := tmp_path / "room", captures)
    shutil.copy(original[0] / "mesh.ply", folder)
    intrinsics = captures[0].intrinsics
    views(folder, tmp_path / "cache", intrinsics=intrinsics)  # these labels must not answer for another scale
    with pytest.raises(ValueError, match=r"depth scale.* 0\.2 times"):
        views(folder, tmp_path / "cache", intrinsics=intrinsics, depth_scale=0.001)
    with pytest.raises(ValueError, match="principal point"):
        read_recording(folder, intrinsics * [[2], [2], [1]])


@pytest.mark.parametrize(
    ("frame", "sign", "layout"),
    [
        ("room0/results/depth{:06d}.png", "room0/traj.txt", "Replica"),
        ("depth/depth_{}.png", "traj_w_c.txt", "Replica"),
        ("depth/{}.png", "livingRoom0.gt.freiburg", "ICL-NUIM"),
        ("depth/{:06d}.npy", "odometry.csv", "unknown layout"),
        ("frames/{:04d}.png", "poses.txt", "unknown layout"),
        ("frame-{:06d}.depth.png", "poses.txt", "unknown layout"),
    ],
)
def test_another_layout_is_refused_by_name(original, captures, tmp_path, frame, sign, layout):
    for index, capture in enumerate(captures):
        save_depth(path := (tmp_path / frame.format(index)).with_suffix(".png"), capture)
        if frame.endswith(".npy"):
            np.save(path.rename(path.with_suffix(".npy")), capture.depth)
    (tmp_path / sign).touch()
    shutil.copy(original[0] / "mesh.ply", tmp_path / "room0_mesh.ply")
    with pytest.raises(ValueError, match=f"{path.parent.name} holds 12 depth frames.*{layout}"):
        views(tmp_path, tmp_path / ".cache")
    with pytest.raises(ValueError, match=layout):
        read_recording((tmp_path / sign).parent)
    assert len(mesh_sources(tmp_path / "room0_mesh.ply")) == 1


def test_textures_are_no_frames_and_packed_frames_draw_a_warning(original, captures, tmp_path):
    shutil.copy(original[0] / "mesh.ply", tmp_path)
    for index in range(3):
        cv2.imwrite(str(tmp_path / f"brick{index}_depth.png"), np.zeros((4, 4), np.uint8))
        save_depth(tmp_path / f"textures/height.100{index}.png", captures[0])
    assert [source.name for source in mesh_sources(tmp_path)] == ["mesh.ply"]
    (tmp_path / "scene0000_00.sens").touch()
    with pytest.raises(UserWarning, match="export its frames"):
        mesh_sources(tmp_path)


@pytest.mark.parametrize(
    "files", [["depth/front.png", "depth/left.png"], ["depths/a3f.png", "depths/c.png"], ["0.png", "1.png", "traj.txt"]]
)
def test_a_few_frames_are_told_by_their_folder_or_their_poses(original, captures, tmp_path, files):
    shutil.copy(original[0] / "mesh.ply", tmp_path)
    for path in map(tmp_path.joinpath, files):
        save_depth(path, captures[0]) if path.suffix == ".png" else path.touch()
    with pytest.raises(ValueError, match="holds 2 depth frames"):
        mesh_sources(tmp_path)


def test_a_folder_of_meshes_may_have_any_name(tmp_path):
    (folder := tmp_path / "depth-project").mkdir()
    for name in ("chair1.gltf", "chair1.bin", "chair2.gltf", "chair2.bin"):
        (folder / name).touch()
    assert [source.name for source in mesh_sources(folder)] == ["chair1.gltf", "chair2.gltf"]


def test_a_folder_of_recordings_and_one_without_poses_say_what_they_are(captures, tmp_path):
    scannet_python(folder := tmp_path / "scene0000_00", captures[:2])
    with pytest.raises(ValueError, match=r"Give one of them, such as .*scene0000_00"):
        read_recording(tmp_path)
    for path in folder.glob("pose/*"):
        path.write_text("-inf -inf -inf -inf\n" * 4)
    with pytest.raises(ValueError, match=r"No frame of .* has a finite pose"):
        read_recording(folder)
