"""An HTTP service on FastAPI. Each worker process loads the model itself, after it has started.

MODEL=model_int8.xml uvicorn service:app --app-dir examples
curl --data-binary @photo.jpg 'localhost:8000/detect?min_score=0.4'
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import ssd

MAX_BYTES = 30_000_000


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.model = ssd.load(os.environ["MODEL"])
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/detect")
async def detect(request: Request, min_score: float | None = None) -> list[dict[str, Any]]:
    """The body is an encoded image."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise HTTPException(413, f"the image is over {MAX_BYTES:,} bytes")
    try:
        found = await run_in_threadpool(app.state.model.predict, bytes(body), min_score)
    except ssd.SsdError as error:
        raise HTTPException(400, str(error)) from error
    return found.records()
