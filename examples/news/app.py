"""A news site. Each of its processes picks headlines by itself, with no call to the network."""

from contextlib import asynccontextmanager

from newsroom import top_stories
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from armstream_producers import AsyncClient


async def front_page(request):
    reader, stories = request.query_params.get("reader"), top_stories()
    decisions = await request.state.bandit.decide_many(
        {"experiment": "headline", "item": story, "arms": arms, "unit": reader, "fallback": arms[0]}
        for story, arms in stories.items()
    )
    return JSONResponse(
        [
            {"story": story, "headline": decision.arm, "link": f"/click/{decision.id}"}
            for story, decision in zip(stories, decisions, strict=True)
        ]
    )


async def click(request):
    # It need not be the process that made the page.
    await request.state.bandit.reward(request.path_params["id"], 1, experiment="headline")
    return Response(status_code=204)


@asynccontextmanager
async def lifespan(app):
    async with AsyncClient(local=True) as bandit:
        yield {"bandit": bandit}


app = Starlette(routes=[Route("/", front_page), Route("/click/{id}", click)], lifespan=lifespan)
