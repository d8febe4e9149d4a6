"""Loss curves, decision boundaries and gradient sizes, drawn with Matplotlib."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.arrays import Array
from ..engine.backward import backpropagate
from ..engine.chunks import as_batch
from ..engine.storage import peek
from ..engine.value import Value
from ..nn.losses import squared_error
from ..nn.module import Module
from ..nn.rows import as_inputs, as_rows, column_names
from ..train.history import History
from .rehearsal import rehearse

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "o^sDvP*X"
MOST_CLASSES = 20
_MOST_TICKS = 40
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")


def history(history: History, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """The training and validation loss of each epoch, with the best epoch marked.

    Give each run a `label` to draw several on one `ax`.
    """
    if (best := history.best_epoch) is None:
        raise ValueError("the history holds no epochs")
    ax = _axes(ax)
    dots = "." if len(history.loss) < 30 else ""
    (line,) = ax.plot(history.loss, marker=dots, label=label or "training")
    if history.val_loss:
        name, colour = (f"{label}, validation", line.get_color()) if label else ("validation", None)
        (line,) = ax.plot(history.val_loss, "--", marker=dots, color=colour, label=name)
    lowest = (history.val_loss or history.loss)[best]
    name = f"best: epoch {best}, loss {lowest:.3g}"
    ax.plot(best, lowest, "o", color=line.get_color(), markeredgecolor="black", label=name)
    losses = np.concatenate([np.asarray(curve.get_ydata(), float) for curve in ax.lines])
    ax.set_yscale("log" if 0 < 20 * losses.min() < losses.max() else "linear")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.25)
    _legend(ax, [curve for curve in ax.lines if not str(curve.get_label()).startswith("_child")])
    return ax


def boundary(
    model: Any,
    X: Any,
    y: Any,
    *,
    ax: Axes | None = None,
    threshold: float | None = None,
    resolution: int = 300,
) -> Axes:
    """The region of each class over two features, under the rows of `X` marked by their `y`.

    A single output is cut at `threshold`: by default 0.5, or 0 for logits and for labels ±1.
    """
    from matplotlib import colormaps

    points = as_rows(X, "X").astype(np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"a boundary needs rows of two features, but X has shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("X holds NaN or infinity")
    labels = np.asarray(y)
    if labels.shape[:1] != (len(points),):
        raise ValueError(f"X has {len(points)} rows, but y has shape {labels.shape}")
    labels = labels.argmax(axis=1) if labels.size > len(labels) else labels.ravel()
    if len(classes := np.unique(labels)) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; a boundary shows at most {MOST_CLASSES}")

    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.15 * (high - low), 1.0)
    across, up = np.linspace(low - margin, high + margin, resolution).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    scores = _class_scores(model, grid, points, classes, threshold)

    ax = _axes(ax)
    colours = colormaps["tab10" if scores.shape[1] <= 10 else "tab20"]
    for k in np.unique(scores.argmax(axis=1)).tolist():
        lead = scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)
        lead = lead.reshape(resolution, resolution)
        ax.contourf(across, up, lead, [0, np.inf], colors=[colours(k % 20)], alpha=0.2)
        if lead.min() < 0 < lead.max():
            ax.contour(across, up, lead, [0], colors="0.25", linewidths=1)
    size = float(np.clip(6000 / len(points), 14, 70))
    numbered = scores.shape[1] > len(classes) and np.isin(classes, range(scores.shape[1])).all()
    for rank, name in enumerate(classes.tolist()):
        k = int(name) if numbered else rank
        text = f"{name:g}" if isinstance(name, float) else str(name)
        style: dict[str, Any] = {"color": colours(k % 20), "marker": _MARKERS[k % len(_MARKERS)]}
        xs, ys = points[labels == name].T
        ax.scatter(xs, ys, s=size, ec="white", lw=0.5, label=text, **style)
    first, second = column_names(X) or ("x₁", "x₂")
    _as_typed(ax.set_xlabel(first), ax.set_ylabel(second))
    _legend(ax, list(ax.collections[-len(classes) :]), title="class", loc="best")
    return ax


def _class_scores(
    model: Any, grid: Array, points: Array, classes: Array, threshold: float | None
) -> Array:
    """A column for each class, the largest of which wins."""
    predicted = np.asarray(model.predict(grid))
    if not isinstance(model, Module):  # an estimator predicts the labels themselves
        classes = np.union1d(classes, predicted)
        return np.eye(max(len(classes), 2))[np.searchsorted(classes, predicted.ravel())]
    scores = predicted.reshape(len(grid), -1).astype(np.float64)
    if scores.shape[1] > 1:
        return scores
    if len(classes) > 2:
        raise ValueError(f"the model has one output, but y has {len(classes)} classes")
    if threshold is None:
        like_labels = np.abs(model.predict(points) - 0.5).max() < 1.25
        threshold = 0.5 if like_labels and -1 not in classes.tolist() else 0.0
    return np.hstack([np.full_like(scores, threshold), scores])


def gradient_flow(
    model: Module,
    X: Any = None,
    y: Any = None,
    *,
    loss: Callable[..., Value] = squared_error,
    ax: Axes | None = None,
) -> Axes:
    """The root mean square of each parameter's gradient, from the first layer to the last.

    It reads `.grad`, which `fit` leaves cleared. Given `X` and `y`, it computes the gradient of
    `loss` instead, and changes nothing.
    """
    if not (named := [(name, p) for name, p in model.named_parameters() if p.size]):
        raise ValueError("the model has no parameters that track gradients")
    found = {p: p._grad for _, p in named} if X is None else _gradients(model, X, y, loss)
    gradients = [np.float64(0) if found.get(p) is None else peek(found[p]) for _, p in named]
    with np.errstate(over="ignore"):
        sizes = np.sqrt([np.mean(np.square(g, dtype=np.float64)) for g in gradients])

    ax = _axes(ax)
    places = np.arange(len(named))
    shown = np.isfinite(sizes) & (sizes > 0)
    matrices = np.array([p.ndim > 1 for _, p in named])
    for kind, colour in ((matrices, "C0"), (~matrices, "C9")):
        ax.barh(places[shown & kind], sizes[shown & kind], color=colour, log=True)
    if shown.any():
        ax.set_xlim(sizes[shown].min() / 10, sizes[shown].max() * 3)
    for place in places[~shown].tolist():  # a logarithmic axis has no room for these
        beside = ax.get_yaxis_transform()
        ax.text(0.01, place, f"{sizes[place]:g}", color="C3", va="center", transform=beside)
    if X is None and not sizes.any():
        ax.set_title("No gradients yet: call backward(), or pass X and y", color="C3")
    every = -(-len(named) // _MOST_TICKS)
    ax.set_yticks(places[::every], [name for name, _ in named[::every]])
    _as_typed(*ax.get_yticklabels())
    ax.set(xlabel="root mean square of the gradient", ylim=(len(named) - 0.4, -0.6), axisbelow=True)
    ax.grid(axis="x", alpha=0.25)
    return ax


def _gradients(model: Module, X: Any, y: Any, loss: Callable[..., Value]) -> dict[Value, Any]:
    dtype = model._float_type()

    def evaluate() -> Value:
        prediction = model(*[as_batch(rows, dtype) for rows in as_inputs(X)])
        targets = [] if y is None else [as_batch(as_rows(y, "y"), dtype)]
        return loss(prediction, *targets)

    if y is None and loss is squared_error:
        raise ValueError("gradient_flow needs y beside X")
    error = rehearse(evaluate)
    return backpropagate(error, np.ones_like(peek(error)))


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6, 4), layout="constrained").add_subplot()


def _legend(ax: Axes, marks: list[Any], **options: Any) -> None:
    # Left to itself, Matplotlib hides the names that start with an underscore.
    legend = ax.legend(marks, ["-"] * len(marks), fontsize="small", **options)
    for text, mark in zip(legend.get_texts(), marks, strict=True):
        text.set_text(mark.get_label())
    _as_typed(*legend.get_texts())


def _as_typed(*texts: Any) -> None:
    """Users' names are not TeX, and may be Chinese, which Matplotlib's own font lacks."""
    from matplotlib.font_manager import get_font_names

    fallbacks = sorted(set(_CJK_FONTS).intersection(get_font_names()))
    for text in texts:
        text.set(parse_math=False, fontfamily=[*text.get_fontfamily(), *fallbacks])
