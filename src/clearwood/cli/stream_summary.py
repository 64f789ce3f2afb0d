"""The terminal output of `clearwood stream`: a status line while it runs, and a summary at the end."""

from pathlib import Path
from typing import Any

from clearwood.exceptions import format_count

_MAX_LISTED_CLASSES = 20
_ACCURACY_TITLES = {
    "accuracy": "Accuracy",
    "majority_accuracy": "  majority-class baseline",
    "last_label_accuracy": "  last-label baseline",
}


def format_status_line(summary: dict[str, Any]) -> str:
    """Return one line for the result of `StreamRunner.compute_summary`."""
    window = summary["window"]
    size = f"{format_count(summary['rows'], 'row')}, {format_count(summary['leaves'], 'leaf', 'leaves')}"
    if not window["rows"]:
        return size
    label, recall = min(window["recall"].items(), key=lambda item: item[1])
    return (
        f"{size}. Last {window['rows']:,}: accuracy {window['accuracy']:.1%} "
        f"(majority {window['majority_accuracy']:.1%}, last label {window['last_label_accuracy']:.1%}), "
        f"log loss {window['log_loss']:.3f}, lowest recall {recall:.1%} for {label!r}"
    )


def format_final_summary(summary: dict[str, Any], rejects_path: Path) -> str:
    """Return the text form of the summary that --json prints."""
    total = f" ({summary['rows']:,} in total)" if summary["rows"] != summary["new_rows"] else ""
    lines = [
        f"Learned {format_count(summary['new_rows'], 'row')}{total} in {summary['seconds']:.1f} s: "
        f"{format_count(summary['leaves'], 'leaf', 'leaves')}, {format_count(summary['changes'], 'subtree')} "
        f"replaced. Saved to {summary['model']}."
    ]
    if summary["all"]["rows"]:
        lines += ["", _format_metrics(summary["window"], summary["all"])]
    descriptions = {
        "rejected": ("malformed line", f"rejected: see {rejects_path}"),
        "unlabeled": ("unlabeled row", "predicted but not learned"),
        "replayed": ("row", "skipped as replayed, by --offset"),
        "pending": ("row", "waiting for a label"),
        "dropped_pending": ("row", "dropped from the buffer without a label"),
        "unmatched_labels": ("label", "matched no row in the buffer"),
    }
    lines += [
        f"{format_count(summary[key], noun)} {description}."
        for key, (noun, description) in descriptions.items()
        if summary[key]
    ]
    if summary["stopped"]:
        lines.append("Stopped. Continue with --resume.")
    return "\n".join(lines)


def _format_metrics(window: dict[str, Any], overall: dict[str, Any]) -> str:
    from clearwood.export.formatting import format_table, quote_value

    columns = (window, overall)
    rows = [["", f"last {window['rows']:,}", f"all {overall['rows']:,}"]]
    for key, title in _ACCURACY_TITLES.items():
        rows.append([title, *(f"{metrics[key]:.1%}" for metrics in columns)])
    rows.append(["Log loss", *(f"{metrics['log_loss']:.3f}" for metrics in columns)])
    for label in sorted(overall["recall"], key=str)[:_MAX_LISTED_CLASSES]:
        recalls = [metrics["recall"].get(label) for metrics in columns]
        texts = ["-" if recall is None else f"{recall:.1%}" for recall in recalls]
        rows.append([f"Recall of {quote_value(label)}", *texts])
    return format_table(rows)
