"""Finds the edits that make a program's gradients right, one slip after another."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .program import Key, OutOfTime, Version
from .scope import fingerprint
from .trials import Round, Step, Trials

_MOST_SLIPS = 5
_LONG_RUN = 400  # evaluations of sites
_MOST_SPELLINGS = 12  # of the edits that mend all, to try on other numbers


@dataclass(eq=False)
class Lead:
    """A version of the program, some edits away from the user's."""

    trials: Trials
    edits: int = 0
    promise: float = 1.0
    causes: dict[int, str] = field(default_factory=dict)  # by the gradient that an edit put right

    def after(self, step: Step, share: float = 1.0) -> Lead | None:
        old = self.trials
        try:
            new = Trials(old.program, old.truth, old.wanted, old.after(step))
        except Exception:  # the edit ran as an expression, but not in its place in the source
            return None
        mended = dict.fromkeys(old.wrong - new.wrong, step.edit.cause)
        is_sure = mended or new.outcome.errors < old.outcome.errors
        promise = self.promise * share * (6 if is_sure else 0.7)
        return Lead(new, self.edits + 1, promise, self.causes | mended)


class Search:
    """`confirm` runs a version on other numbers.

    It gives None if the version is wrong there, and otherwise how many optional checks it fails.
    """

    def __init__(self, confirm: Callable[[Version], int | None]) -> None:
        self._confirm = confirm
        self._followed: set[Any] = set()
        self._best: Lead | None = None

    def run(self, trials: Trials) -> Lead | None:
        """An edit that helps may be a false lead, so the leads take turns, by their promise."""
        start = Lead(trials)
        turns = {start: self._explore(start)}
        with contextlib.suppress(OutOfTime):
            while turns and self._best is None:
                lead = min(turns, key=lambda lead: lead.trials.work / lead.promise)
                if (further := next(turns[lead], None)) is None:
                    del turns[lead]
                turns |= {other: self._explore(other) for other in further or ()}
        return self._best

    def _explore(self, lead: Lead) -> Iterator[list[Lead]]:
        """Seeks one edit that mends all. After each site, it gives any leads worth following."""
        trials, keys = lead.trials, lead.trials.suspects
        whole = [key for key in keys if trials.wrong <= trials.reach(key)]
        partial = [key for key in keys if key not in whole]
        # The kind of edit, the sites, and whether to run only the edits that give a true gradient.
        plan = [(Round.SMALL, whole, False), (Round.SINGLE, whole, True)]
        plan += [(Round.SMALL, partial, False), (Round.SINGLE, partial, True)]
        for group in (keys[:1], keys[1:]):
            plan += [(Round.SINGLE, group, False), (Round.COMPOUND, group, False)]
        plan += [(Round.PAIRED, keys, True)]
        is_slow = trials.outcome.counts.total() > _LONG_RUN
        plan = [(Round.SMALL, whole, True), plan[1], plan[0], *plan[2:]] if is_slow else plan
        helpful: list[Step] = []
        complete: list[Step] = []
        for stage, (kind, group, likely_only) in enumerate(plan):
            for key in group:
                # A site can hold any object. One that edits cannot handle must not cost the report.
                with contextlib.suppress(Exception):
                    for step in trials.steps(key, kind, likely_only=likely_only):
                        (complete if trials.is_done(step) else helpful).append(step)
                if not complete:
                    yield self._leads(lead, helpful) if stage > 2 else []
                elif stage > 3 or trials.program.is_late:
                    break
            complete.sort(key=trials.taste)
            best = complete[0] if complete and stage == 0 and not trials.program.is_late else None
            if best and best.key != keys[0] and best.edit.cause != "dropped_path":
                continue  # it may only cancel a slip, which the next round can mend at its root
            self._accept(lead, complete)
            yield self._leads(lead, helpful) if stage > 1 else []

    def _leads(self, lead: Lead, steps: list[Step]) -> list[Lead]:
        """Takes the best new step at each of the two best sites, and forgets the other steps."""
        steps.sort(key=lambda step: (-lead.trials.progress(step.outcome), lead.trials.taste(step)))
        chosen: dict[Key, Step] = {}
        for step in steps if lead.edits < _MOST_SLIPS else ():
            mark = fingerprint([step.outcome.gradients, step.outcome.errors])
            if len(chosen) < 2 and step.key not in chosen and mark not in self._followed:
                self._followed.add(mark)
                chosen[step.key] = step
        steps.clear()
        return list(filter(None, map(lead.after, chosen.values(), (1, 0.25))))

    def _accept(self, lead: Lead, steps: list[Step]) -> None:
        fewest = math.inf
        for step in steps[:_MOST_SPELLINGS]:
            if fewest and (mended := lead.after(step)):
                doubts = self._confirm(mended.trials.version)
                if doubts is not None and doubts < fewest:
                    self._best, fewest = mended, doubts
        steps.clear()
