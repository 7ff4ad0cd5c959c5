"""`armstream serve`"""

from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.server.settings import ServerSettings


@with_settings
def serve(settings: ServerSettings, json: Json = False) -> None:
    """Decide and take rewards over HTTP, OpenFeature's OFREP included, and show the console at /.

    ARMSTREAM_API_KEYS may decide and reward, and ARMSTREAM_READ_KEYS may read results. Each holds
    one key, or several with commas.
    """
    from armstream.server.run import run_server

    def announce(url: str) -> None:
        if json:
            output.print_json({"url": url})
        else:
            output.say(f"serving on {url}")

    run_server(settings, announce)
