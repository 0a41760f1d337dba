"""What Propense is measured against, served with the same server settings as its own workers.

Run as `python -m loadtest.baselines NAME FD REDIS_URL`.
"""

import json
import sys
import time
import uuid
from random import Random

import numpy as np
import uvloop
from fastapi import FastAPI
from pydantic import BaseModel
from redis.asyncio import Redis
from starlette.types import ASGIApp, Receive, Scope, Send

from propense.http.exchange import Site
from propense.processes.worker import serve_on

ARMS = [f"arm-{number}" for number in range(10)]


def contexts(count: int, fields: int = 10) -> list[dict[str, str | float | bool]]:
    """Half the fields are text with six values each, and half are numbers."""
    random = Random(0)
    return [
        {f"text{n}": f"value{random.randrange(6)}" for n in range(fields // 2)}
        | {f"number{n}": round(random.uniform(0, 10 ** (n % 5)), 2) for n in range(fields // 2)}
        for _ in range(count)
    ]


def visits(count: int, words: int = 0) -> list[dict]:
    """What an app sends beside the experiment's name: a context of ten fields, and a unit."""
    texts = np.random.default_rng(0).zipf(1.2, (count, words)) % 20_000
    messages = [{"message": " ".join(f"word{n}" for n in one)} if words else {} for one in texts]
    pairs = enumerate(zip(contexts(count), messages, strict=True))
    return [{"context": one | message, "unit": f"user-{n:06d}"} for n, (one, message) in pairs]


class Choose(BaseModel):
    experiment: str
    context: dict[str, str | float | bool] | None = None


class Choice(BaseModel):
    decision_id: str
    experiment: str
    arm: str
    propensity: float
    version: int = 1


def empty_asgi(redis_url: str) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"{}"})

    return app


def empty_fastapi(redis_url: str) -> ASGIApp:
    app = FastAPI()

    @app.post("/choose")
    async def choose(body: Choose) -> Choice:
        return Choice(decision_id="0", experiment=body.experiment, arm="arm-0", propensity=0.1)

    return app


def textbook(redis_url: str) -> ASGIApp:
    """For each request: read the state, estimate the propensity from 1,000 draws, write the log."""
    app = FastAPI()
    redis = Redis.from_url(redis_url)
    random = np.random.default_rng(0)
    fields = [f"{kind}:{arm}" for kind in ("wins", "losses") for arm in ARMS]

    @app.post("/choose")
    async def choose(body: Choose) -> Choice:
        counts = np.array([int(count or 0) for count in await redis.hmget("state", fields)])
        winners = random.beta(*(counts.reshape(2, -1) + 1), size=(1000, len(ARMS))).argmax(axis=1)
        choice = Choice(
            decision_id=uuid.uuid4().hex,
            experiment=body.experiment,
            arm=ARMS[winners[0]],
            propensity=float(np.mean(winners == winners[0])),
        )
        async with redis.pipeline(transaction=False) as pipeline:
            pipeline.hincrby("state", f"losses:{choice.arm}")
            pipeline.xadd("log", {"at": time.time(), "choice": json.dumps(choice.model_dump())})
            await pipeline.execute()
        return choice

    return app


def vowpal_wabbit(redis_url: str) -> ASGIApp:
    """Predicts with context × arm features from a trained model, draws, and stores nothing."""
    from vowpalwabbit import Workspace

    app = FastAPI()
    model = Workspace("--cb_explore_adf --epsilon 0.05 -q UA --quiet")
    actions = [f"|A {arm}" for arm in ARMS]
    random = Random(0)

    def shared(context: dict[str, str | float | bool]) -> str:
        fields = (f"{k}={v}" if isinstance(v, str) else f"{k}:{v:g}" for k, v in context.items())
        return "shared |U " + " ".join(fields)

    for visit, context in enumerate(contexts(200)):
        labelled = list(actions)
        labelled[visit % len(ARMS)] = f"0:{-(visit % 3 == 0)}:0.1 {actions[visit % len(ARMS)]}"
        model.learn([shared(context), *labelled])

    @app.post("/choose")
    async def choose(body: Choose) -> Choice:
        probabilities = model.predict([shared(body.context or {}), *actions])
        [index] = random.choices(range(len(ARMS)), probabilities)
        return Choice(
            decision_id="0",
            experiment=body.experiment,
            arm=ARMS[index],
            propensity=probabilities[index],
        )

    return app


if __name__ == "__main__":
    name, listener_fd, redis_url = sys.argv[1:]
    uvloop.run(serve_on(int(listener_fd), Site(globals()[name](redis_url))))
