"""Picks a headline for each story, and reports clicks. `bandit` is the process's `AsyncClient`."""


async def pick_headlines(bandit, reader, stories):
    """`stories` has each story's headlines. The first is the editor's own choice."""
    decisions = await bandit.decide_many(
        {"experiment": "headline", "item": story, "arms": arms, "unit": reader, "fallback": arms[0]}
        for story, arms in stories.items()
    )
    return [
        {"story": story, "headline": decision.arm, "link": f"/click/{decision.id}"}
        for story, decision in zip(stories, decisions, strict=True)
    ]


async def report_click(bandit, id):
    """It need not run in the process that made the page."""
    await bandit.reward(id, 1, experiment="headline")
