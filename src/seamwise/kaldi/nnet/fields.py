"""How components are stored: a run of `<Tag> value` fields between `<XComponent>` tags.

Which fields a component has, and in what order, varies with the age of the file. So fields are
kept as they come, and written back in the same order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from seamwise.errors import located
from seamwise.kaldi.io.reader import Reader
from seamwise.kaldi.io.writer import Writer
from seamwise.kaldi.nnet.component import KINDS, Component, unknown_kind

Read = Callable[[Reader], Any]


def _flag(reader: Reader) -> None:
    """A tag that has no value."""


def _two(read: Read) -> Read:
    return lambda reader: (read(reader), read(reader))


def _pairs(reader: Reader) -> Any:
    return reader.integers(2)


def _column_map(reader: Reader) -> Any:
    if reader.binary and reader.peek() == b"F":  # Early files hold the indexes as floats.
        return np.rint(np.nan_to_num(reader.vector()).clip(-1, 1 << 30)).astype(np.int32)
    return reader.integers()


_TAGS_BY_READER: dict[Read, str] = {
    Reader.integer: """BlockDim CellDim Dim FiltXDim FiltXStep FiltYDim FiltYStep HeightIn HeightOut
        HeightSubsampleOut InputDim InputPeriod InputVectorization InputXDim InputYDim InputZDim
        KeyDim LeftContext MaxRowsProcess NumBackpropped NumBlocks NumFiltersIn NumFiltersOut
        NumHeads NumLeftInputs NumLeftInputsRequired NumLogCountFeatures NumRepeats NumRightInputs
        NumRightInputsRequired NumSelfRepaired OutputDim OutputPeriod PoolXSize PoolXStep PoolYSize
        PoolYStep PoolZSize PoolZStep Rank RankIn RankOut RecurrenceInterval RecurrentDim
        RightContext SpecAugmentMaxRegions TimeMaskMaxFrames TimePeriod TimeStride UpdatePeriod
        ValueDim ZeroingInterval""",
    Reader.real: """ActiveScalingCount Alpha BackpropScale ClippingThreshold Count DropoutProportion
        Epsilon KeyScale L2Regularize LearningRate LearningRateFactor MaxChange
        MaxChangePerMinibatch MaxChangePerSample MaxChangeScaleStats MaxMemoryMb NumDimsProcessed
        NumDimsSelfRepaired NumElementsClipped NumElementsProcessed NumElementsZeroed
        NumMinibatchesHistory NumSamplesHistory NumZeroingBoundaries OderivCount
        OrthonormalConstraint Scale SelfRepairClippedProportionThreshold SelfRepairLowerThreshold
        SelfRepairScale SelfRepairTarget SelfRepairThreshold SelfRepairTotal
        SelfRepairUpperThreshold SpecAugmentMaxProportion StatsCount TargetRms UpdateCount
        VarianceFloor ZeroedProportion ZeroingThreshold""",
    Reader.boolean: """AddLogStddev DropoutPerFrame IncludeVarinance IsGradient IsUpdatable
        NormBasedClipping OutputContext OutputStddevs TestMode UseDropout UseNaturalGradient""",
    Reader.vector: """Bias BiasParams DerivAvg EntropyStats OderivRms Offsets Output Params Scales
        SelfRepairConfig SelfRepairProb StatsMean StatsVar ValueAvg w_h""",
    Reader.matrix: "FilterParams LinearParams PosteriorStats",
    Reader.integers: "RequiredTimeOffsets Sizes TimeOffsets",
    _column_map: "ColumnMap",
    _two(Reader.integer): "RankInOut",
    _two(Reader.real): "AlphaInOut",
    _flag: "Continuous Model ConvolutionModel /ConvolutionModel",
}
_READERS = {tag: read for read, tags in _TAGS_BY_READER.items() for tag in tags.split()}
_OWN_READERS: dict[str, dict[str, Read]] = {
    "ClipGradient": dict.fromkeys(["NumElementsClipped", "NumElementsProcessed"], Reader.integer),
    "GeneralDropout": {"TestMode": _flag},
    "GruNonlinearity": {"w_h": Reader.matrix},
    "Linear": {"Params": Reader.matrix},
    "LstmNonlinearity": dict.fromkeys(["Params", "ValueAvg", "DerivAvg"], Reader.matrix),
    "SpecAugmentTimeMask": {"TestMode": _flag},
    "TimeHeightConvolution": {"Offsets": _pairs},
}


def read_component(reader: Reader, *, nested: bool = False) -> Component:
    opening = reader.token()
    kind = opening.removeprefix("<").removesuffix("Component>")
    if kind not in KINDS or (nested and kind == "Composite"):
        raise reader.error(unknown_kind(opening.strip("<>")))
    readers = _READERS | _OWN_READERS.get(kind, {})
    fields: dict[str, Any] = {}
    # Some old files close a component with its opening tag.
    while (token := reader.token()) not in (f"</{kind}Component>", opening):
        tag = token[1:-1]
        if tag == "NumComponents" and kind == "Composite":
            fields[tag] = [read_component(reader, nested=True) for _ in range(reader.integer())]
        elif tag in readers:
            with located(token):
                fields[tag] = readers[tag](reader)
        else:
            raise reader.error(f"{kind}Component has no field {token[:40]!r}")
    return Component(kind, fields)


def write_component(writer: Writer, component: Component) -> None:
    writer.token(f"<{component.kind}Component>")
    for tag, value in component.fields.items():
        writer.token(f"<{tag}>")
        _write_value(writer, value)
    writer.token(f"</{component.kind}Component>")


def _write_value(writer: Writer, value: Any) -> None:
    match value:
        case bool():
            writer.boolean(value)
        case int():
            writer.integer(value)
        case float():
            writer.real(value)
        case tuple():
            for item in value:
                _write_value(writer, item)
        case list():
            writer.integer(len(value))
            for part in value:
                write_component(writer, part)
        case np.ndarray() if value.dtype.kind == "i":
            writer.integers(value)
        case np.ndarray():
            writer.array(value)
