"""What the nnet3 tests share. Archives are read here without the code under test."""

import struct

import numpy as np

from seamwise.kaldi.nnet.config import apply_config
from seamwise.kaldi.nnet.model_file import write_network
from seamwise.kaldi.nnet.network import Network


def read_archive(path):
    """A binary archive of float matrices or vectors."""
    data, entries = path.read_bytes(), {}
    while data:
        key, data = data.split(b" \0B", 1)
        rank = {b"FV ": 1, b"FM ": 2}[data[:3]]
        shape = struct.unpack_from("<" + "xi" * rank, data, 3)
        start = 3 + 5 * rank
        end = start + 4 * int(np.prod(shape))
        entries[key.decode()] = np.frombuffer(data[start:end], "<f4").reshape(shape)
        data = data[end:]
    return entries


def archive_bytes(entries):
    return b"".join(
        key.encode()
        + (b" \0BFV " if array.ndim == 1 else b" \0BFM ")
        + b"".join(struct.pack("<bi", 4, size) for size in array.shape)
        + array.astype("<f4").tobytes()
        for key, array in entries.items()
    )


def assert_same_archive(actual, expected, tolerance=1e-4):
    actual, expected = read_archive(actual), read_archive(expected)
    assert list(actual) == list(expected)
    for key, array in expected.items():
        assert actual[key].shape == array.shape, key
        np.testing.assert_allclose(actual[key], array, rtol=0, atol=tolerance, err_msg=key)


def network_from(config, seed=0):
    """A random network whose batch norms have statistics, as if it had been trained."""
    network = apply_config(Network(), enumerate(config.splitlines(), 1), seed)
    random, statistics = np.random.default_rng(seed), {}
    for name, part in network.parts():
        if part.kind == "BatchNorm":
            statistics[f"{name}.Count"] = 100.0
            statistics[f"{name}.StatsMean"] = random.normal(0.3, 0.3, part["BlockDim"]).astype("f")
            statistics[f"{name}.StatsVar"] = random.uniform(0.5, 2, part["BlockDim"]).astype("f")
    return network.with_fields(statistics)


def write_model(path, config, seed=0):
    network = network_from(config, seed)
    write_network(network, path)
    return network


def layer(name, kind, source, **settings):
    """The two config lines of a component and its node."""
    values = " ".join(f"{key.replace('_', '-')}={value}" for key, value in settings.items())
    return (
        f"component name={name} type={kind}Component {values}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def features(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)
