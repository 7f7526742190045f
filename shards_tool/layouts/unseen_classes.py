"""Whether the held-out videos have the classes that are trained."""

from shards_tool.choices import Choices
from shards_tool.layouts.listing import Listing, examples
from streamvid import InputError


def check(listing: Listing, choices: Choices) -> list[str]:
    """Notes on held-out classes that training lacks. Numbers on one side and names on the other are refused."""
    if listing.is_official or not (classes := listing.classes.get("class")):
        return []
    labelled = [entry.sample for entry in listing.entries if entry.sample.labels and entry.sample.splits[0]]
    trained = {classes[sample.labels["class"]] for sample in labelled if sample.splits[0] == "train"}
    unseen = sorted({classes[sample.labels["class"]] for sample in labelled} - trained)
    if not trained or not unseen:
        return []
    kinds = [{name.isdecimal() for name in side} for side in (trained, unseen)]
    if kinds[0].isdisjoint(kinds[1]) and choices.spellings != "keep":
        raise InputError(
            f"The training videos have classes such as {min(trained)}, and held-out ones such as {unseen[0]}. "
            "Label both by name or both by number, or pass --spellings keep if they are different classes."
        )
    return [f"{len(unseen):,} class(es) have held-out videos, but none for training: {examples(unseen)}."]
