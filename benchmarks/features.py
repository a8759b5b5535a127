"""Times each feature in this process, at a small size and at ten times that."""

import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from unittest import mock

import httpx2
import openai
import vcr

from benchmarks.timing import against, ms, peak_megabytes, seconds
from benchmarks.traffic import MODEL, URL, Work, in_memory
from harness import call, program, use_cassette
from harness._intercept import plain_json
from tests.support.deployment import Deployment
from tests.support.stock import HANDLERS, TOOLS, ask, ask_async, units

SKUS = """const stock = await tools.get_inventory({sku: "a"});
const skus = Array.from({length: stock.available_units}, (_, n) => ({sku: "s" + n}))"""


def record(work, path, recorder=None):
    with Deployment() as server, recorder or use_cassette(path, "all"):
        server.queued += work.replies()
        ask(openai.OpenAI(base_url=server.url, api_key="key"), MODEL, **work.settings)
    return path


def replay(path, settings, handlers=HANDLERS, **options):
    with use_cassette(path, **options) as h:
        ask(h.client, MODEL, handlers, **settings)
    return h


def use_handlers(h, settings):
    ask(h.client, MODEL, h.tools(HANDLERS), **settings)


def recorded_with_handlers(path, work, settings):
    with Deployment() as server, use_cassette(path, "all") as h:
        server.queued += work.replies()
        h.client = openai.OpenAI(base_url=server.url, api_key="key")
        use_handlers(h, settings)
    return path


def replay_with_handlers(path, settings, **options):
    with use_cassette(path, **options) as h:
        use_handlers(h, settings)


def offline_features(scratch, work, **settings):
    """Each way to get through one conversation offline."""
    first, second = (settings | {"instructions": f"Be brief. Today is 2026-03-0{day}."} for day in (1, 2))
    path = recorded_with_handlers(scratch / f"features-{work.turns}.json", work, first)
    turns = [call("get_demand", sku=f"sku_{number}") for number in range((work.turns or 3) - 1)]

    def scripted():
        with use_cassette() as h:
            h.script(*turns, "Done.")
            ask(h.client, MODEL, tools=[tool | {"allowed_callers": ["direct"]} for tool in TOOLS[1:]], **first)

    return {
        "Plain replay": partial(replay, path, first),
        "Handlers, with recorded results": partial(replay_with_handlers, path, first),
        "Real handlers, run and checked": partial(replay_with_handlers, path, first, run_handlers=True),
        "Stale replay, with other instructions": partial(replay, path, second, stale="allow"),
        "An ignored date": partial(replay, path, second, ignore_patterns=[r"\d{4}-\d\d-\d\d"]),
        "A script": scripted,
    }


def post_bytes(path, bodies, mode="none", url=URL):
    """The harness alone: ready-made requests in, bytes out, and no SDK."""
    with use_cassette(path, mode), httpx2.Client() as client:
        for body in bodies:
            client.post(f"{url}/responses", content=body, headers={"content-type": "application/json"})


def scaling(scratch, seed, rounds):
    works = {
        "40 turns": Work(seed, turns=40),
        "400 turns": Work(seed, turns=400),
        "5,000 events": Work(seed, turns=1, stream=True, words=5000),
        "50,000 events": Work(seed, turns=1, stream=True, words=50_000),
        "2 MB image": Work(seed, image_bytes=2_000_000),
        "20 MB image": Work(seed, image_bytes=20_000_000),
    }
    yield (
        "Size",
        "Bytes exchanged",
        "SDK alone",
        "Our replay, without the SDK",
        "Per MB",
        "Our peak memory",
        "Recording, without the SDK",
        "Transcript",
    )
    for name, work in works.items():
        path, settings, replies = record(work, scratch / f"{name}.json"), work.settings, work.replies()
        played = replay(path, settings)
        bodies = [json.dumps(request, separators=(",", ":")).encode() for request in played.requests]
        megabytes = (sum(map(len, bodies)) + sum(len(reply.content) for reply in replies)) / 1e6
        floor = seconds(partial(ask, in_memory(replies), MODEL, **settings))
        own = seconds(partial(post_bytes, path, bodies), rounds)
        memory = peak_megabytes(partial(post_bytes, path, bodies))
        with Deployment() as server:
            server.queued += replies
            recording = seconds(partial(post_bytes, scratch / "again.json", bodies, "all", server.url))
        transcript = seconds(partial(getattr, played, "transcript"), rounds)
        yield (
            name,
            f"{megabytes:,.1f} MB",
            ms(floor),
            ms(own),
            ms(own / megabytes),
            f"{memory:,.1f} MB",
            ms(recording),
            ms(transcript),
        )


def added(scratch, seed, rounds):
    yield "Feature", "Without", "With", "Added"

    def row(name, baseline, action, repeats=10 * rounds, per=1):
        without, with_it = against(baseline, action, repeats)
        return name, ms(without / per), ms(with_it / per), ms((with_it - without) / per)

    work = Work(seed)
    path = record(work, scratch / "small.json")
    plain = partial(replay, path, {})
    yield row(
        "Re-run of a small program, against replay",
        plain,
        partial(replay, path, {}, HANDLERS | {"get_inventory": units(5)}, rerun=True),
    )
    yield row("Transcript, against replay", plain, lambda: plain().transcript)
    (_, baseline), *features = offline_features(scratch, work).items()
    for name, action in features:
        yield row(f"{name}, against replay", baseline, action)

    # What the harness itself costs, which what it spares the SDK would otherwise hide.
    with mock.patch.dict(plain_json.PATCHES["openai._utils._transform"], clear=True):
        replies = work.replies()
        yield row(
            "Replay that spares the SDK nothing, against the floor", lambda: ask(in_memory(replies), MODEL), plain
        )

    async def replay_async():
        with use_cassette(path) as h:
            await ask_async(h.async_client, MODEL)

    floor = partial(in_memory, work.replies(), openai.AsyncOpenAI, httpx2.AsyncClient)
    with asyncio.Runner() as runner:
        yield row(
            "Async replay, against the floor",
            lambda: runner.run(ask_async(floor(), MODEL)),
            lambda: runner.run(replay_async()),
        )

    for name, each, turns in (
        ("3 turns", work, 3),
        ("3 streamed turns", Work(seed, stream=True), 3),
        ("40 turns", Work(seed, turns=40), 40),
    ):
        with Deployment() as server:
            server.queued += each.replies() * 6 * rounds
            live = partial(ask, openai.OpenAI(base_url=server.url, api_key="key"), MODEL, **each.settings)

            def recording(live=live):
                with use_cassette(scratch / "recorded.json", "all"):
                    live()

            yield row(f"Recording {name}, per turn", live, recording, 3 * rounds, turns)


def shapes(scratch, seed, rounds):
    """Work of other shapes, with the SDK's time included."""

    def rerun(code, count, **settings):
        def converse(h, count):
            ask(h.client, MODEL, h.tools(get_inventory=units(count), get_demand=HANDLERS["get_demand"]), **settings)

        with Deployment() as server, use_cassette(scratch / f"loop-{count}.json", "all") as h:
            server.plays([program(f"{SKUS}; {code}"), "Done."])
            h.client = openai.OpenAI(base_url=server.url, api_key="key")
            converse(h, 1)

        def again():
            with use_cassette(scratch / f"loop-{count}.json", rerun=True) as h:
                converse(h, count)

        return again

    def chats(count):
        async def converse(h, key):
            handlers, numbers = h.tools(HANDLERS), random.Random(key).sample(range(count), count)
            with mock.patch.dict(os.environ, SHOP_API_KEY=key):
                await asyncio.gather(*(ask_async(h.async_client, MODEL, handlers, f"{n} {key}") for n in numbers))

        with Deployment() as server, use_cassette(scratch / f"chats-{count}.json", "all") as h:
            server.plays([call("get_inventory", sku="a"), "Done."])
            h.async_client = openai.AsyncOpenAI(base_url=server.url, api_key="key")
            asyncio.run(converse(h, random.Random(seed).randbytes(16).hex()))

        def again():
            with use_cassette(scratch / f"chats-{count}.json") as h:
                asyncio.run(converse(h, "another-machines-key"))

        return again

    def features(count):
        return offline_features(scratch, Work(seed, turns=count), stateful=True)

    def row(name, actions):
        times = {count: min(seconds(action) for _ in range(2)) for count, action in actions.items()}
        return name, *(cell for count, time in times.items() for cell in (f"{count:,}", ms(time / count, 2)))

    in_turn, at_once = (
        "for (const s of skus) await tools.get_demand(s)",
        "await Promise.all(skus.map(tools.get_demand))",
    )
    works = {
        "Re-run, sequential calls, previous_response_id": (50, partial(rerun, in_turn, stateful=True)),
        "Re-run, sequential calls, stateless": (15, partial(rerun, in_turn)),
        "Re-run, calls in one batch": (500, partial(rerun, at_once)),
        "Replay, concurrent conversations with a secret": (20, chats),
    }
    yield "Work", "Count", "Each", "Count", "Each"
    for name, (small, prepare) in works.items():
        yield row(name, {count: prepare(count) for count in (small, small * 10)})
    short, long = features(40), features(400)
    for name in short:
        yield row(f"{name}, turns with previous_response_id", {40: short[name], 400: long[name]})


def commands(scratch, seed, rounds):
    def harness(*arguments):
        done = partial(subprocess.run, [sys.executable, "-m", "harness", *map(str, arguments)], capture_output=True)
        if done().returncode > (arguments[0] == "diff"):
            raise SystemExit(done().stderr.decode())
        return ms(seconds(done, min(rounds, 3)))

    yield "Command", "3 turns", "200 turns"
    pairs = [[record(Work(seed + n, turns=turns), scratch / f"{turns}-{n}.json") for n in (0, 1)] for turns in (0, 200)]
    yield "harness show", *(harness("show", old) for old, _ in pairs)
    yield "harness show --html", *(harness("show", old, "--html", scratch / "page.html") for old, _ in pairs)
    yield "harness diff", *(harness("diff", *pair) for pair in pairs)
    yield "harness check", *(harness("check", old) for old, _ in pairs)
    (scratch / "many").mkdir()
    for number in range(1000):
        shutil.copy(pairs[0][0], scratch / "many" / f"{number}.json")
    yield "harness check, 1,000 cassettes", harness("check", scratch / "many"), ""
    sources = [scratch / f"{turns}.yaml" for turns in (0, 200)]
    for turns, source in zip((0, 200), sources, strict=True):
        record(Work(seed, turns=turns), source, vcr.use_cassette(source, record_mode="all"))
    yield "harness import", *(harness("import", source, "--out", scratch / "imported") for source in sources)
    yield (
        "harness serve, per request, SDK included",
        *(served(old, turns) for (old, _), turns in zip(pairs, (3, 200), strict=True)),
    )


def served(path, turns):
    with subprocess.Popen(
        [sys.executable, "-m", "harness", "serve", path], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            client = openai.OpenAI(base_url=server.stdout.readline().strip(), api_key="key")
            return ms(seconds(partial(ask, client, MODEL), 1 + 60 // turns) / turns)
        finally:
            server.terminate()
