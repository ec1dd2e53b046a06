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
    """The whole, and all the parts at any depth that read tokens themselves."""
    bridges = [(member, _bridge(member.predictor)) for member in ensemble.members]
    own = Ensemble([m for m, bridge in bridges if not bridge], ensemble.device, ensemble.vocabulary)
    directs = [Direct(own, sources, stand_ins)]
    bridged: list[tuple[Member, Unfolded]] = []
    for member, bridge in bridges:
        if not bridge:
            continue
        inner_sources = bridge.inner_sources(sources) if isinstance(bridge, Bridge) else sources
        inner, found = unfold(bridge.inner, inner_sources)
        directs += found
        bridged.append((member, _through(bridge, inner if len(found) > 1 else found[0])))
    return Sum(directs[0], bridged), directs


def require_no_gains(members: Sequence[Member]) -> None:
    """Refuses predictors under which a path's score so far does not bound its final score."""
    for member in members:
        bridge, name = _bridge(member.predictor), ", ".join(_names(member))
        if bridge and member.nonterminal_factor != 1 and bridge.vocabulary.nonterminals:
            raise refusal(name, "has a nonterminal_factor outside its transducer")
        if member.step_range[1] <= 0:
            continue
        if member.weight < 0 or member.nonterminal_factor < 0:
            raise refusal(name, "has a negative weight")
        if not bridge:
            raise refusal(name, f"has the step_range {member.predictor.step_range}")
        require_no_gains([replace(each, name=each.name or name) for each in bridge.inner.members])
        raise refusal(name, "has a transducer with negative costs")


def refusal(name: str, reason: str) -> WfstdecError:
    return WfstdecError(
        f"exact search needs steps that never score above zero, and {name} {reason}: "
        "change that, or use --search beam"
    )


def _names(member: Member) -> Iterator[str]:
    if member.name or not (bridge := _bridge(member.predictor)):
        yield member.name
    else:
        for each in bridge.inner.members:
            yield from _names(each)


def _bridge(predictor: Predictor) -> _Wrapper | None:
    if isinstance(predictor, Guarded):
        return _bridge(predictor.predictor)
    if isinstance(predictor, WithStandIns):
        return predictor if _bridge(predictor.inner.members[0].predictor) else None
    return predictor if isinstance(predictor, Bridge) else None


def _through(bridge: _Wrapper, inner: Unfolded) -> Unfolded:
    if isinstance(bridge, Bridge):
        return UnfoldedBridge(bridge, inner)
    return ThroughUnknown(bridge.inner.vocabulary, bridge.vocabulary, inner)
