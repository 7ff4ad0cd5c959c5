"""The three pages. Each is made in a thread, one at a time, from the client's copy of Kafka."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from armstream.decide.catalog import Entry
from armstream.formats.records import Refused
from armstream.formats.snapshots import Snapshot
from armstream.results.items import live_items, look_up
from armstream.results.trial import try_context
from armstream.results.trial_notes import ANY_OTHER, notes_on, offer_of
from armstream.runtime.checkup import Checker
from armstream.runtime.clock import now_ms
from armstream.server.console.checkups import Checkups
from armstream.server.console.form import FEATURE_FIELD, context_of, fields_of
from armstream.server.console.history import history_values
from armstream.server.console.listing import FILTERS, Listing
from armstream.server.console.render import link, render
from armstream.server.console.view import MOST_ARMS, View, Views
from armstream_producers import AsyncClient
from armstream_schemas import ArmstreamError

Query = Mapping[str, str]

# The client hears from Kafka every second or two.
_SILENT_SECONDS = 10


class Pages:
    def __init__(self, client: AsyncClient, check_up: Checker, has_keys: bool) -> None:
        self._client = client
        self._has_keys = has_keys
        self._listing = Listing(client.feeds)
        self._views = Views()
        self._checkups = Checkups(check_up)

    def experiments(self, query: Query) -> Response:
        page = self._listing.page(*self._client.state(), query, now_ms(), self._workers_are_down())
        return self._render("experiments", query, page=page, filters=FILTERS)

    def experiment(self, query: Query) -> Response:
        if (entry := self._client.entry(query.get("name", ""))) is None:
            return self._render("unknown", query, 404)
        name, experiment, snapshot = entry.name, entry.experiment, self._snapshot(entry)
        view = self._view(entry, snapshot)
        checkup = self._checkups.latest()
        item = problem = None
        if experiment.per_item and query.get("item"):
            try:
                item = look_up(experiment, snapshot, query["item"], now_ms())
            except ArmstreamError as error:
                problem = str(error)
        return self._render(
            "experiment",
            query,
            **vars(view) | history_values(view, self._client.revisions(name)),
            letters=checkup.latest_letters(name) if checkup else None,
            checkup_failure=self._checkups.failure,
            item=item,
            item_problem=problem,
            live_items=live_items(snapshot) if experiment.per_item else None,
        )

    def trial(self, query: Query) -> Response:
        if (entry := self._client.entry(query.get("name", ""))) is None:
            return self._render("unknown", query, 404)
        experiment, snapshot = entry.experiment, self._snapshot(entry)
        view = self._view(entry, snapshot)
        fields = {key: value for key, value in query.items() if key != "name"}
        example = None if fields else view.example
        if example:
            fields = fields_of(example, experiment)
        context, prospects, notes, problem = None, [], [], None
        # Some experiments can say nothing until the form has been filled in.
        if fields or not (experiment.any_arms or experiment.per_item):
            try:
                context, now = context_of(experiment, fields), now_ms()
                prospects = try_context(entry, snapshot, context, now)
                notes = notes_on(context, experiment, snapshot, now)
            except Refused as refusal:
                problem = refusal.detail
            except ArmstreamError as error:
                problem = str(error)
        return self._render(
            "trial",
            query,
            **vars(view),
            fields=fields,
            address=link("try", name=entry.name) + (f"&{urlencode(fields)}" if fields else ""),
            is_example=bool(example),
            context=context,
            offered=list(offer_of(context["arms"] or ())) if context else [],
            notes=notes,
            prospects=prospects[:MOST_ARMS],
            more=len(prospects[MOST_ARMS:]),
            problem=problem,
            field=FEATURE_FIELD,
            any_other=ANY_OTHER,
        )

    def _view(self, entry: Entry, snapshot: Snapshot | None) -> View:
        sources = self._client.feeds(entry.name)
        view = self._views.of(entry.name, entry.experiment, snapshot, now_ms(), sources)
        if self._workers_are_down():
            return replace(view, overview=view.overview.without_workers())
        return view

    def _workers_are_down(self) -> bool:
        checkup = self._checkups.latest()
        return bool(checkup and checkup.workers_are_down)

    def _snapshot(self, entry: Entry) -> Snapshot | None:
        snapshot = self._client.state()[1].get(entry.name)
        return snapshot if snapshot and snapshot.is_of(entry.terms.lineage) else None

    def _render(self, template: str, query: Query, code: int = 200, /, **values: Any) -> Response:
        age = self._client.state_age()
        silent_ms = 1000 * age if age > _SILENT_SECONDS else None
        shared = {"now": now_ms(), "silent_ms": silent_ms, "signed_in": self._has_keys}
        checkup = self._checkups.latest()
        problems = checkup.problems(self._client.entry) if checkup else []
        return render(template, code, query=query, shared_problems=problems, **shared, **values)
