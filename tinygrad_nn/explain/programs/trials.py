"""Tries edits on one version of a program: first on copies of a site's variables, then in a run."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from .chain_rule import ChainRuleEdits
from .edits import Edit
from .evidence import Evidence
from .program import Key, Outcome, Program, Version
from .scope import Scope, Variables, copies, evaluator, fingerprint, variables_of
from .small_edits import SmallEdits
from .statements import statement_edits
from .truth import Truth


class Round(IntEnum):
    """The kinds of edit, from the smallest to the most inventive."""

    SMALL, SINGLE, COMPOUND, PAIRED = range(4)


_EDITS: dict[Round, Callable[[Scope], Iterator[Edit]]] = {
    Round.SMALL: lambda scope: iter(SmallEdits(scope)),
    Round.SINGLE: lambda scope: ChainRuleEdits(scope).single(),
    Round.COMPOUND: lambda scope: ChainRuleEdits(scope).compound(),
    Round.PAIRED: lambda scope: SmallEdits(scope).in_pairs(),
}


class Step(NamedTuple):
    """An edit that brings the program nearer to being right."""

    key: Key
    edit: Edit
    outcome: Outcome


class Trials(Evidence):
    def __init__(self, program: Program, truth: Truth, wanted: list[int], version: Version) -> None:
        super().__init__(program, truth, wanted, version)
        self._scopes: dict[Key, Scope] = {}
        self._outcomes: dict[Any, Outcome | None] = {}
        self._tried: set[Any] = set()  # statements, and edits to them

    def steps(self, key: Key, kind: Round, *, likely_only: bool) -> Iterator[Step]:
        """An edit is likely if it makes the site give a true gradient. Those run first."""
        if kind != Round.SMALL and not self._may_lack_something(key):
            return
        scope, likely, others = self._scope(key), [], []
        shape = _shape(scope.current[0]) if scope.current else None
        may_reshape = self._has_shape_fault or not self.truth.by_autograd
        for edit in _EDITS[kind](scope):
            self.program.check_time()
            self.work += 1
            if (values := scope.values(edit.applied(scope))) is None:
                continue
            if edit.scaled or any(map(self.truth.landmarks.find, values)):
                likely.append((edit, values))
            elif (kind == Round.SMALL and may_reshape) or shape in (None, _shape(values[0])):
                others.append((edit, values))
        # A helper's local derivative is no gradient, so none of its edits looks likely.
        is_helper = kind == Round.SINGLE and isinstance(scope.statement, ast.Return)
        is_hopeless = kind != Round.SMALL and self.landmarks(key)
        is_thorough = (is_helper or not likely_only) and not is_hopeless
        for edit, values in likely:
            for step in self._expression_steps(key, edit, values):
                is_thorough &= kind == Round.SMALL or not self.is_done(step)
                yield step
        for edit, values in others if is_thorough else ():
            yield from self._expression_steps(key, edit, values)
        if kind == Round.SMALL and scope.statement not in self._tried:
            self._tried.add(scope.statement)
            yield from self._statement_steps(key)

    def is_done(self, step: Step) -> bool:
        return not (step.outcome.errors or self.wrong_in(step.outcome))

    def taste(self, step: Step) -> float:
        """Lower for a step that makes the values on the way right too, and that reads better."""
        growth = max(step.edit.growth(self.version[step.key[0]].text), -2)
        cost = step.edit.cost + 0.15 * growth + 0.06 * min(self.suspects.index(step.key), 5)
        found = self.found_in(step.outcome)
        steady = sum(dict(reversed(found))[identity] == factor for identity, factor in found)
        before, now = (self.gradient_of(step.key, o, exact=False) for o in (None, step.outcome))
        lives_up_to_its_name = bool(now and not before)
        return cost - 3 * self.soundness(step.outcome) - 0.3 * steady - 6 * lives_up_to_its_name

    def after(self, step: Step) -> Version:
        edit = step.edit.tidied(self._scope(step.key))
        if (name := self.gradient_of(step.key, step.outcome)) not in ("", *self.program.names):
            reason = f"{edit.reason} The line then gives the gradient with respect to `{name}`."
            edit = edit._replace(reason=reason)
        return self._edited(step.key, edit)

    def _edited(self, key: Key, edit: Edit) -> Version:
        source = self.version[key[0]].edited(edit.splices, edit.reason)
        return (*self.version[: key[0]], source, *self.version[key[0] + 1 :])

    def _may_lack_something(self, key: Key) -> bool:
        first, *later = self.outcome.values[key]
        if first is None or not self.is_number(key):
            return first is None
        if not later and (not np.any(first) or self.reach(key) - self.wrong):
            return False  # zeros to start a sum from, or a value that makes some gradient right
        is_packed = isinstance(self.version[key[0]].parents[self.site(key).node], ast.Tuple)
        return not is_packed or self.is_computed(key) or bool(self.landmarks(key))

    def _scope(self, key: Key) -> Scope:
        """The site with its variables at its first, middle and last runs, up to any error."""
        if key not in self._scopes:
            moments: list[Variables] = []
            count, turns = self.outcome.counts[key], itertools.count()
            chosen = {0, count // 2, count - 1, *((1, 2) if self.outcome.errors else ())}

            def copying(compute: Callable[[], Any], frame: FrameType) -> Any:
                if next(turns) in chosen and not (moments and self.program.hooks.outcome.errors):
                    moments.extend(copies([variables_of(frame)]))
                return compute()

            self.run(key, copying)
            self._scopes[key] = Scope(self.version, key, moments or [{}])
        return self._scopes[key]

    def _expression_steps(self, key: Key, edit: Edit, values: list[Any]) -> Iterator[Step]:
        scope = self._scope(key)
        text = edit.applied(scope)
        # Edits that give the same values have the same outcome, unless an error hides later ones.
        is_hidden = self.outcome.errors and self.outcome.counts[key] > 1
        if (mark := (key, text if is_hidden else fingerprint(values))) not in self._outcomes:
            evaluate = evaluator(text)
            outcome = self.run(key, lambda _, frame: evaluate(frame.f_globals, variables_of(frame)))
            if outcome is not None and not self._helps(outcome, key):
                outcome.values = {}
            self._outcomes[mark] = outcome
        if (outcome := self._outcomes[mark]) is None:
            return
        if edit.scaled is not None:
            for scaled in itertools.chain(*map(edit.scaled, self._shares(outcome))):
                if (given := scope.values(scaled.applied(scope))) is not None:
                    yield from self._expression_steps(key, scaled, given)
        elif outcome.values:
            yield Step(key, edit, outcome)

    def _statement_steps(self, key: Key) -> Iterator[Step]:
        for edit in statement_edits(self._scope(key)):
            if (key[0], edit.splices) not in self._tried:
                self._tried.add((key[0], edit.splices))
                self.work += 100  # the function is compiled again
                outcome = self.program.attempt(self.truth.point, self._edited(key, edit))
                if outcome is not None and self._helps(outcome):
                    yield Step(key, edit, outcome)

    def _shares(self, outcome: Outcome) -> set[float]:
        """Gradients are linear in an added term, so one run shows how much of it is missing."""
        found = set()
        for index in self.wrong:
            true, old = self.truth.gradients[index], self.outcome.gradients[index]
            new = outcome.gradients[index]
            if old is not None and new is not None and old.shape == new.shape == true.shape:
                change, gap = (new - old)[~np.isnan(true)], (true - old)[~np.isnan(true)]
                share = np.sum(change * gap) / np.sum(change * change)
                if np.linalg.norm(gap - share * change) < 1e-3 * np.linalg.norm(gap):
                    found.add(float(f"{share:.8g}"))
        return found

    @cached_property
    def _progress(self) -> float:
        return self.progress(self.outcome)

    def _helps(self, outcome: Outcome, key: Key = (-1, -1)) -> bool:
        if not self.truth.has_same_loss(outcome):
            return False
        if not (wrong := self.wrong_in(outcome)) and not outcome.errors:
            return True
        old = self.outcome.values.get(key)
        is_reshaped = old and _shape(old[0]) != _shape(outcome.values.get(key, old)[0])
        if len(wrong) == len(self.wrong) and is_reshaped and not self._has_shape_fault:
            return False
        is_nearer = len(wrong) <= len(self.wrong) and self.progress(outcome) > self._progress + 0.25
        return is_nearer and bool(self.changed_in(outcome) or self.outcome.errors)

    @cached_property
    def _has_shape_fault(self) -> bool:
        hands, truths = self.outcome.gradients, self.truth.gradients
        return bool(self.outcome.errors) or any(
            _shape(hands[i]) != truths[i].shape for i in self.wrong
        )


def _shape(value: Any) -> tuple[int, ...]:
    return getattr(value, "shape", ())
