"""Finds the bridges in an ensemble, at any depth, and unfolds each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor, Source
from wfstdec.core.unfolded import Unfolded
from wfstdec.errors import WfstdecError
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.predictors.bridge.unfolding.bridges import ThroughUnknown, UnfoldedBridge
from wfstdec.predictors.bridge.unfolding.sums import Direct, Sum
from wfstdec.predictors.text.stand_ins import WithStandIns
from wfstdec.predictors.user.guarded import Guarded

_Wrapper = Bridge | WithStandIns


def unfold(
    ensemble: Ensemble, sources: Sequence[Source], stand_ins: int = 0
) -> tuple[Sum, list[Direct]]:
    """Returns the unfolded ensemble, and its `Direct` parts at any depth, the outermost first."""
    plain = [member for member in ensemble.members if not _bridge(member.predictor)]
    direct = Direct(Ensemble(plain, ensemble.device, ensemble.vocabulary), sources, stand_ins)
    directs = [direct]
    bridged: list[tuple[Member, Unfolded]] = []
    for member in ensemble.members:
        bridge = _bridge(member.predictor)
        if not bridge:
            continue
        inner_sources = bridge.inner_sources(sources) if isinstance(bridge, Bridge) else sources
        inner_sum, inner_directs = unfold(bridge.inner, inner_sources)
        directs += inner_directs
        # With no bridge inside, the sum has only one part.
        inner = inner_sum if len(inner_directs) > 1 else inner_sum.direct
        bridged.append((member, _through(bridge, inner)))
    return Sum(direct, bridged), directs


def require_no_gains(members: Sequence[Member]) -> None:
    """Refuses predictors under which a path's score so far does not bound its final score."""
    for member in members:
        bridge = _bridge(member.predictor)
        name = ", ".join(_names(member))
        if bridge and member.nonterminal_factor != 1 and bridge.vocabulary.nonterminals:
            raise refusal(name, "has a nonterminal_factor outside its transducer")
        if member.step_range[1] <= 0:
            continue
        if member.weight < 0 or member.nonterminal_factor < 0:
            raise refusal(name, "has a negative weight")
        if not bridge:
            raise refusal(name, f"has the step_range {member.predictor.step_range}")
        # If no predictor inside the bridge is to blame, its transducer is.
        inside = [replace(inner, name=inner.name or name) for inner in bridge.inner.members]
        require_no_gains(inside)
        raise refusal(name, "has a transducer with negative costs")


def refusal(name: str, reason: str) -> WfstdecError:
    return WfstdecError(
        f"exact search needs steps that never score above zero, and {name} {reason}: "
        "change that, or use --search beam"
    )


def _names(member: Member) -> Iterator[str]:
    """A bridge has no name of its own, so it goes by those of the predictors inside it."""
    bridge = _bridge(member.predictor)
    if member.name or not bridge:
        yield member.name
    else:
        for inner in bridge.inner.members:
            yield from _names(inner)


def _bridge(predictor: Predictor) -> _Wrapper | None:
    """Returns the wrapper that has to be unfolded, or None if a prefix has only one path."""
    if isinstance(predictor, Guarded):
        return _bridge(predictor.predictor)
    if isinstance(predictor, WithStandIns):
        return predictor if _bridge(predictor.inner.members[0].predictor) else None
    return predictor if isinstance(predictor, Bridge) else None


def _through(bridge: _Wrapper, inner: Unfolded) -> Unfolded:
    if isinstance(bridge, Bridge):
        return UnfoldedBridge(bridge, inner)
    return ThroughUnknown(bridge.inner.vocabulary, bridge.vocabulary, inner)
