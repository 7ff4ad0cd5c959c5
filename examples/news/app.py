"""A news site. Each of its processes picks headlines by itself, with no call to the network."""

from contextlib import asynccontextmanager

from headlines import pick_headlines, report_click
from newsroom import top_stories
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from armstream_producers import AsyncClient


async def front_page(request):
    reader = request.query_params.get("reader")
    return JSONResponse(await pick_headlines(request.state.bandit, reader, top_stories()))


async def click(request):
    await report_click(request.state.bandit, request.path_params["id"])
    return Response(status_code=204)


@asynccontextmanager
async def lifespan(app):
    async with AsyncClient(local=True) as bandit:
        yield {"bandit": bandit}


app = Starlette(routes=[Route("/", front_page), Route("/click/{id}", click)], lifespan=lifespan)
