"""Reads one of cassetter's WebSocket connections as the streamed requests that it stands for."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from harness._cassette.importing.layouts import (
    Interaction,
    Message,
    read_content,
    read_headers,
    read_time,
    read_url,
    unfiltered,
)
from harness._protocol.exchange import FINAL_EVENTS, Event, Response
from harness._protocol.sse import write_events
from harness._protocol.values import Object, compact, dig, objects, utf8, without
from harness._protocol.wire import read_body


def read_connection(connection: Any, left_out: list[str]) -> Iterator[Interaction]:
    turns = _turns(objects(dig(connection, "frames")), left_out)
    for sent, events in turns:
        body = utf8(compact({**without(sent, "type"), "stream": True}))
        yield Interaction(
            "POST",
            read_url(connection).replace("ws", "http", 1),
            Message(read_headers(connection.get("headers")), unfiltered(body)),
            200,
            Message([("content-type", "text/event-stream")], write_events(Response(events=events))),
            read_time(connection.get("recorded_at")),
            abandoned=not (events and _is_last(events[-1])),
        )


def _turns(frames: list[Object], left_out: list[str]) -> list[tuple[Object, list[Event]]]:
    turns: list[tuple[Object, list[Event]]] = []
    # Each lane answers its requests in order, and lanes interleave.
    waiting: defaultdict[str, deque[list[Event]]] = defaultdict(deque)
    for frame in frames:
        if frame.get("frame_type") == "close":
            continue
        message = read_body(read_content(frame.get("body")))
        lane = waiting[str(dig(message, "stream_id"))]
        if frame.get("direction") == "send" and isinstance(message, dict) and message.get("type") == "response.create":
            turns.append((message, []))
            lane.append(turns[-1][1])
        elif frame.get("direction") == "recv" and isinstance(message, dict) and lane:
            (lane.popleft() if _is_last(message) else lane[0]).append(message)
        else:
            left_out.append("WebSocket message outside a response")
    return turns


def _is_last(event: Event) -> bool:
    return dig(event, "type") in (*FINAL_EVENTS, "error")
