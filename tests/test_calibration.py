"""Calibrated 8 bits: close to the float graph in plain ONNX Runtime, however the input is cut."""

import pickle
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import soundfile

import seamwise
from seamwise import SeamwiseError, audio
from seamwise.demo.audio import write_folder
from seamwise.demo.voice import RATE, spoken
from seamwise.graph.builder import GraphBuilder, serialize
from seamwise.graph.int8 import measuring
from tests.caffe import support as caffe
from tests.kaldi.support import archive_bytes, layer, read_archive, write_model
from tests.stream.networks import noise, plain_runtime

pytestmark = pytest.mark.usefixtures("in_tmp_path")

GAINS = np.logspace(-2, 2, 32, dtype=np.float32)


def weights(*shape, seed=1):
    return noise(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def products(build, x):
    """The hidden channels differ ten thousandfold in size, and have offsets."""
    x = build.op("Add", build.op("MatMul", x, weights(8, 32) * GAINS), 5 * GAINS)
    x = build.op("Add", build.op("MatMul", x, weights(32, 33) / GAINS[:, None]), noise(33))
    return build.op("MatMul", build.op("Relu", x), weights(33, 12))


def row_convolutions(build, x):
    x = build.op("Conv", build.op("Transpose", x, perm=[0, 2, 1]), weights(15, 8, 1))
    x = build.op("Conv", x, weights(16, 15, 3), noise(16), pads=[2, 2], dilations=[2])
    x = build.op("Conv", build.op("Relu", x), weights(16, 8, 3), pads=[1, 1], group=2, strides=[2])
    return build.op("Transpose", x, perm=[0, 2, 1])


def picture_convolutions(build, x):
    x = build.op("Conv", build.op("Unsqueeze", x, [1]), weights(32, 1, 1, 1), noise(32))
    pruned = weights(32, 1, 3, 3) * (np.arange(32) > 0).reshape(-1, 1, 1, 1)
    x = build.op("Relu", build.op("Conv", x, pruned, np.ones(32, "f"), pads=[1] * 4, group=32))
    x = build.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = build.op("Add", x, build.op("Conv", x, weights(32, 32, 3, 3), pads=[1] * 4))
    x = build.op("Conv", build.op("LeakyRelu", x), weights(8, 32, 1, 3), noise(8))
    return build.op("Reshape", build.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, 16])


def gemms(build, x):
    x = build.op("Gemm", build.op("Reshape", x, [-1, 8]), weights(8, 32))
    x = build.op("Gemm", x, weights(12, 32), noise(12), transB=1, alpha=0.5, beta=2.0)
    return build.op("Unsqueeze", x, [0])


def write_onnx(network):
    build = GraphBuilder()
    build.output(network(build, build.input("x", ["batch", "time", 8])), "y", ["batch", "n", "d"])
    Path("net.onnx").write_bytes(serialize(build.finish()))


def load(path="net.onnx", **options):
    return seamwise.load(path, threads=1, **options)


def sample(seed=5):
    return {"x": noise(1, 1200, 8, seed=seed)}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.fixture
def no_layer_in_float(monkeypatch):
    monkeypatch.setattr(measuring, "_FLOAT_WORK", 0)


@pytest.mark.parametrize(
    ("network", "integer_layers"),
    [(products, 2), (row_convolutions, 2), (picture_convolutions, 3), (gemms, 1)],
)
def test_it_is_close_to_float_here_and_in_plain_onnx_runtime(
    network, integer_layers, no_layer_in_float
):
    write_onnx(network)
    model, feeds = load(int8=True, calibration=sample()), {"x": noise(1, 90, 8, seed=9)}
    expected = plain_runtime("net.onnx")(feeds)["y"]
    model.save("int8.onnx")
    counts = operators("int8.onnx")
    assert counts["MatMulInteger"] + counts["QLinearConv"] == integer_layers
    for result in (model.run(feeds), plain_runtime("int8.onnx")(feeds)):
        assert 1e-4 < error(result["y"], expected) < 0.03


@pytest.mark.parametrize("network", [products, row_convolutions, picture_convolutions])
def test_chunks_tiles_and_a_louder_stream_in_the_batch_change_nothing(network, no_layer_in_float):
    write_onnx(network)
    model, x = load(calibration=sample()), noise(1, 64, 8, seed=9)
    whole, streams = model.run({"x": x})["y"], [model.stream(), model.stream()]
    pushed = [model.push(streams, [{"x": p}, {"x": 100 * p}])[0] for p in np.split(x, 8, axis=1)]
    for found in (
        model.run({"x": x}, chunk=5)["y"],
        model.run_tiled({"x": x}, (16,), axes={"x": (1,)})["y"],
        np.hstack([piece["y"] for piece in [*pushed, streams[0].finish()]]),
    ):
        # A float layer's last bit may tip a rare value over to the next code.
        assert np.isclose(found, whole, rtol=1e-5, atol=1e-5).mean() > 0.98


@pytest.mark.parametrize("network", [products, row_convolutions])
def test_no_pair_of_products_overflows_the_16_bits_of_processors_without_vnni(network):
    write_onnx(network)
    load(calibration=sample()).save("int8.onnx")
    tensors = map(onnx.numpy_helper.to_array, onnx.load("int8.onnx").graph.initializer)
    # Each output's weights, in the order in which they meet the input.
    filters = [
        w.T if w.ndim == 2 else np.moveaxis(w, 1, -1).reshape(len(w), -1)
        for w in tensors
        if w.dtype == np.int8 and w.ndim > 1
    ]
    assert max(np.abs(w).max() for w in filters) > 100
    for w in filters:
        assert 255 * np.abs(w[:, :-1:2].astype(int) + w[:, 1::2]).max() < 2**15


@pytest.mark.parametrize("blanks", [0, 1])
def test_a_layer_that_8_bits_would_ruin_stays_in_float(blanks):
    def cancelling(build, x):
        first = weights(8, 16)
        x = build.op("MatMul", x, np.hstack([first, first + 1e-3 * weights(8, 16, seed=2)]))
        x = build.op("MatMul", x, np.vstack([weights(16, 32), -weights(16, 32)]))
        return build.op("MatMul", x, weights(32, 12))

    write_onnx(cancelling)
    blank = {"x": np.zeros((1, 5, 8), np.float32)}
    load(calibration=[*[blank] * blanks, sample(), sample(1)]).save("int8.onnx")
    assert operators("int8.onnx")["MatMulInteger"] == 1
    found, expected = (plain_runtime(path)(sample(9))["y"] for path in ("int8.onnx", "net.onnx"))
    assert error(found, expected) < 0.03


def test_the_cache_follows_the_data_and_not_its_name(monkeypatch):
    write_onnx(products)

    def results(**options):
        model = load(calibration="sample.npz", **options)
        return np.hstack([model.run(sample(9), chunk=chunk)["y"] for chunk in (None, 600)])

    np.savez("sample.npz", **sample())
    first = results()
    np.savez("sample.npz", x=2 * sample()["x"])
    second = results()
    assert error(second, first) > 1e-3
    np.testing.assert_array_equal(second, results(cache=False))
    np.savez_compressed("sample.npz", **sample())
    monkeypatch.delattr(measuring, "calibrated_layers")
    np.testing.assert_array_equal(first, results())


def test_pictures_are_prepared_as_those_of_the_run(cli):
    text = caffe.declare((1, 3, 12, 12))
    text += caffe.layer(
        "Convolution", "convolution_param { num_output: 8 kernel_size: 3 }", top="a"
    )
    text += caffe.layer("InnerProduct", "inner_product_param { num_output: 40 }", bottom="a")
    blobs = {"a": [weights(8, 3, 3, 3), noise(8)], "out": [weights(40, 800), noise(40)]}
    prototxt, caffemodel = caffe.write_model(Path(), text, blobs)
    Path("pictures").mkdir()
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (9, 14, 14, 3), "u1")
    ):
        cv2.imwrite(f"pictures/{number}.png" if number else "test.png", pixels)
    model, given = (prototxt, "--weights", caffemodel), ("--calibration", "pictures")
    cli("run", *model, "test.png", "--scale", 0.001, "-o", "float.npy")
    log = cli("run", *model, "test.png", "--scale", 0.001, *given, "-o", "int8.npy").err
    assert "calibrated on 8 input" in log
    assert 1e-5 < error(np.load("int8.npy"), np.load("float.npy")) < 0.01
    cli("convert", *model, "--scale", 0.001, *given, "-o", "int8.onnx")
    assert operators("int8.onnx")["MatMulInteger"] == 1
    np.save("x.npy", noise(1, 3, 12, 12))
    assert "give arrays" in cli("run", *model, "x.npy", *given, "-o", "y.npy", status=2).err


def test_kaldis_command_takes_a_table_and_the_same_ivectors(cli):
    spliced = "Append(Offset(input, -1), input, ReplaceIndex(ivector, t, 0))"
    config = "input-node name=input dim=4\ninput-node name=ivector dim=2\n"
    config += layer("a", "Affine", spliced, input_dim=10, output_dim=32)
    config += layer("b", "RectifiedLinear", "a", dim=32)
    config += layer("c", "Affine", "Append(b, Offset(b, 2))", input_dim=64, output_dim=16)
    write_model(Path("net.raw"), config + "output-node name=output input=c")
    Path("iv.ark").write_bytes(archive_bytes(dict.fromkeys("st", noise(2))))
    Path("sample.ark").write_bytes(archive_bytes({"s": noise(900, 4, seed=1)}))
    Path("test.ark").write_bytes(archive_bytes({"t": noise(50, 4, seed=2)}))
    ivectors, given = "--ivectors=ark:iv.ark", "--calibration=ark:sample.ark"
    cli("nnet3-compute", ivectors, "net.raw", "ark:test.ark", "ark:float.ark")
    cli("nnet3-compute", ivectors, given, "net.raw", "ark:test.ark", "ark:int8.ark")
    cli("run", ivectors, given, "net.raw", "ark:test.ark", "--chunk", 7, "-o", "ark:run.ark")
    exact, whole, chunked = (read_archive(Path(f"{n}.ark"))["t"] for n in ("float", "int8", "run"))
    assert 1e-4 < error(whole, exact) < 0.02
    assert np.isclose(chunked, whole, atol=1e-5).mean() > 0.98
    over = cli("nnet3-compute", ivectors, given, "net.raw", "ark:test.ark", given[14:], status=255)
    assert "sample.ark" in over.err

    def with_every_third_frame(megabytes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SEAMWISE_CACHE_MB", megabytes)
            files = "net.raw", "ark:test.ark", "ark:third.ark"
            cli("nnet3-compute", ivectors, given, "--frame-subsampling-factor=3", *files)
        return read_archive(Path("third.ark"))["t"]

    np.testing.assert_array_equal(with_every_third_frame("9"), with_every_third_frame("0"))
    for command, output, status in (("nnet3-compute", (), 255), ("run", ("-o",), 2)):
        files = "net.raw", "ark:test.ark", *output, "ark:bad.ark"
        message = cli(command, ivectors, "--calibration=sample.ark", *files, status=status).err
        assert "--calibration: " in message and "ark:" in message and "key t" not in message


def test_a_real_model_stays_close_on_speech_that_it_was_not_calibrated_on(vosk_folder, cases):
    typical, scored = sorted((cases / "speech/korean").glob("*.flac"))[:2]
    models = load(vosk_folder, calibration=typical), load(vosk_folder)
    assert 0.01 < error(*(audio.run(model, scored)["output"] for model in models)) < 0.06


def test_recordings_calibrate_a_model_folder(cli):
    write_folder(Path("voice"))
    soundfile.write("sample.wav", spoken("why you owe Iowa a yo-yo"), RATE)
    soundfile.write("test.wav", spoken("oh wow"), RATE)
    said = cli("transcribe", "voice", "test.wav", "--calibration", "sample.wav")
    assert said.out.strip() == "oh wow"
    assert "calibrated on 1 input" in said.err and "silent" not in said.err

    for name in ("sample", "test"):
        samples = soundfile.read(f"{name}.wav")[0]
        soundfile.write(f"{name}.wav", np.column_stack([0 * samples, samples]), RATE)
    Path("sample.scp").write_text(listed := "a cat sample.wav |\n")
    given = "voice", "test.wav", "--calibration", "sample.scp", "--channel", 1
    assert cli("transcribe", *given, "--allow-pipes").out.strip() == "oh wow"
    assert "is silent" in cli("transcribe", *given[:-2], "--allow-pipes").err
    refusal = cli("transcribe", *given, status=2).err
    assert refusal.count("\n") == 1 and "--calibration: sample.scp" in refusal
    over = cli("transcribe", *given, "--allow-pipes", "--format=text", "-o", given[3], status=2)
    assert "would overwrite" in over.err and Path("sample.scp").read_text() == listed


def test_a_model_that_stays_in_float_says_so_from_the_cache_too(caplog):
    write_onnx(lambda build, x: build.op("MatMul", x, weights(8, 32)))
    for _ in range(2):
        load(calibration=sample()).run(sample())
    assert caplog.text.count("no layer of this model suits 8 bits") == 2


def test_the_sample_is_read_once_and_found_by_a_pickled_copy(monkeypatch):
    write_onnx(products)
    np.savez("sample.npz", **sample())
    np.savez("test.npz", **sample(9))
    model = load(calibration="sample.npz")
    expected, sent = model.run(sample(9))["y"], pickle.dumps(model)
    with monkeypatch.context() as patch:
        patch.chdir("..")
        np.testing.assert_array_equal(pickle.loads(sent).run(sample(9))["y"], expected)
    np.savez("sample.npz", **sample(1))
    model.run_file("test.npz", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_bad_data_are_named_and_the_sample_is_not_overwritten(cli):
    write_onnx(products)
    for data, message in (
        ([], "holds no input"),
        ("", "calibration` is empty"),
        ({"x": np.zeros((1, 5, 8))}, "never vary"),
        (noise(1, 5, 8), "a dict of inputs"),
        ({"z": noise(1, 5, 8)}, "calibration.*'x' is missing"),
        ({"x": np.full((1, 5, 8), np.nan)}, "calibration.*not finite"),
    ):
        with pytest.raises(SeamwiseError, match=message):
            load(calibration=data).run(sample())
    with pytest.raises(FileNotFoundError):
        load(calibration="absent.npz")
    np.savez("sample.npz", **sample())
    np.savez("test.npz", **sample(9))
    cli("run", "net.onnx", "test.npz", "--calibration", "sample.npz", "-o", "sample.npz", status=2)
    assert "x" in np.load("sample.npz")
