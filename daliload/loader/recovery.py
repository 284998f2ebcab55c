"""Going on after an image that only the decoder rejects."""

from daliload.loader.supply import Supply, Work
from daliload.pipeline.probe import undecodable


def without_undecodable(work: Work, supply: Supply) -> Work | None:
    """The step planned again, with stand-ins for the samples that fail the decoder. None if no sample is to blame."""
    plan, step = work.plan, work.ticket.step
    assert plan and step
    encoded = work.encoded or [members.read().rows() for members in plan.images.values()]
    found = undecodable(supply.setup, work.table, dict(zip(plan.images, encoded, strict=True)))
    if not found:
        return None
    banned = work.banned | {(row, plan.attempts[row]): reason for row, reason in found.items()}
    repaired = supply.work_for(work.ticket, supply.planner.plan(supply.schedule, step, banned))
    repaired.banned = banned
    return repaired
