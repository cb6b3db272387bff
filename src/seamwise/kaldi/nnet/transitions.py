"""The transition model at the head of an .mdl file, read only in order to be written back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seamwise.kaldi.io.reader import Reader
from seamwise.kaldi.io.writer import Writer

MAX_PHONE = 1_000_000
_NO_PDF = -1


@dataclass(frozen=True)
class State:
    forward_class: int
    self_loop_class: int
    arcs: list[tuple[int, float]]


@dataclass(frozen=True)
class TopologyEntry:
    phones: list[int]
    states: list[State]


@dataclass(frozen=True, eq=False)
class TransitionModel:
    """Each row of `tuples` is phone, state and pdf; chain models add a pdf for the self-loop."""

    topology: list[TopologyEntry]
    tuples: NDArray[np.int32]
    log_probabilities: NDArray[np.float32]

    @property
    def is_chain(self) -> bool:
        return bool(self.tuples.shape[1] == 4)


def read_transitions(reader: Reader) -> TransitionModel:
    """Read what follows the token <TransitionModel>."""
    reader.expect("<Topology>")
    topology = _read_binary_topology(reader) if reader.binary else _read_text_topology(reader)
    if not all(0 < phone <= MAX_PHONE for entry in topology for phone in entry.phones):
        raise reader.error(f"the topology's phones must be numbered 1 to {MAX_PHONE}")
    width = 3 if reader.expect("<Triples>", "<Tuples>") == "<Triples>" else 4
    tuples = reader.sized_integers(reader.integer() * width).reshape(-1, width)
    reader.expect("</Triples>", "</Tuples>")
    reader.expect("<LogProbs>")
    log_probabilities = reader.vector()
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    return TransitionModel(topology, tuples, log_probabilities)


def _read_binary_topology(reader: Reader) -> list[TopologyEntry]:
    reader.integers()  # The phones, which the next list implies.
    entry_of_phone = reader.integers()
    count = reader.integer()
    has_self_loop_classes = count == -1
    topology = []
    for index in range(reader.integer() if has_self_loop_classes else count):
        states = []
        for _ in range(reader.integer()):
            forward = reader.integer()
            self_loop = reader.integer() if has_self_loop_classes else forward
            arcs = [(reader.integer(), reader.real()) for _ in range(reader.integer())]
            states.append(State(forward, self_loop, arcs))
        topology.append(TopologyEntry(np.flatnonzero(entry_of_phone == index).tolist(), states))
    reader.expect("</Topology>")
    return topology


def _read_text_topology(reader: Reader) -> list[TopologyEntry]:
    topology = []
    while reader.expect("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        reader.expect("<ForPhones>")
        phones, states = [], []
        while not reader.at_end() and reader.peek() != b"<":
            phones.append(reader.integer())
        reader.expect("</ForPhones>")
        while reader.expect("<State>", "</TopologyEntry>") == "<State>":
            states.append(_read_text_state(reader))
        topology.append(TopologyEntry(phones, states))
    return topology


def _read_text_state(reader: Reader) -> State:
    reader.integer()
    forward = self_loop = _NO_PDF
    arcs = []
    tags = ("<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>", "<Transition>", "</State>")
    while (tag := reader.expect(*tags)) != "</State>":
        if tag == "<Transition>":
            arcs.append((reader.integer(), reader.real()))
        elif tag == "<SelfLoopPdfClass>":
            self_loop = reader.integer()
        else:
            forward = self_loop = reader.integer()
    return State(forward, self_loop, arcs)


def write_transitions(writer: Writer, model: TransitionModel) -> None:
    writer.token("<TransitionModel>")
    writer.end_line()
    writer.token("<Topology>")
    states = [state for entry in model.topology for state in entry.states]
    is_hmm = all(state.forward_class == state.self_loop_class for state in states)
    write_topology = _write_binary_topology if writer.binary else _write_text_topology
    write_topology(writer, model.topology, is_hmm)
    writer.token("</Topology>")
    writer.end_line()
    tag = "Tuples" if model.is_chain else "Triples"
    writer.token(f"<{tag}>")
    for row in [[len(model.tuples)], *model.tuples.tolist()]:
        for number in row:
            writer.integer(number)
        writer.end_line()
    writer.token(f"</{tag}> <LogProbs>")
    writer.array(model.log_probabilities)
    writer.token("</LogProbs> </TransitionModel>")
    writer.end_line()


def _write_binary_topology(writer: Writer, topology: list[TopologyEntry], is_hmm: bool) -> None:
    phones = sorted(phone for entry in topology for phone in entry.phones)
    entry_of_phone = np.full(max(phones, default=0) + 1, -1)
    for index, entry in enumerate(topology):
        entry_of_phone[entry.phones] = index
    writer.integers(np.array(phones))
    writer.integers(entry_of_phone)
    if not is_hmm:
        writer.integer(-1)
    writer.integer(len(topology))
    for entry in topology:
        writer.integer(len(entry.states))
        for state in entry.states:
            writer.integer(state.forward_class)
            if not is_hmm:
                writer.integer(state.self_loop_class)
            writer.integer(len(state.arcs))
            for target, probability in state.arcs:
                writer.integer(target)
                writer.real(probability)


def _write_text_topology(writer: Writer, topology: list[TopologyEntry], is_hmm: bool) -> None:
    classes = "<PdfClass> {0}" if is_hmm else "<ForwardPdfClass> {0} <SelfLoopPdfClass> {1}"
    for entry in topology:
        phones = " ".join(map(str, entry.phones))
        writer.text(f"\n<TopologyEntry>\n<ForPhones>\n{phones}\n</ForPhones>\n")
        for number, state in enumerate(entry.states):
            writer.token(f"<State> {number}")
            if state.forward_class != _NO_PDF:
                writer.token(classes.format(state.forward_class, state.self_loop_class))
            for target, probability in state.arcs:
                writer.token(f"<Transition> {target}")
                writer.real(probability)
            writer.text("</State>\n")
        writer.text("</TopologyEntry>\n")
