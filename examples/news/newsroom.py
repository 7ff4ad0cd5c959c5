"""Stands for the site's database. Every three seconds a story breaks, and the oldest one goes."""

import time

HEADLINES = ["What happened in {}", "Is {} the end?", "Five lessons of {}"]


def top_stories():
    """Twenty stories, each with its headlines."""
    newest = int(time.time() / 3)
    stories = [f"story-{(newest - age) % 10_000}" for age in range(20)]
    return {story: [form.format(story) for form in HEADLINES] for story in stories}
