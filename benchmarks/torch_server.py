"""The peer of the serving benchmark: plain FastAPI and torch, with the model on the event loop.

python -m benchmarks.torch_server ARCHIVE PORT
"""

import sys

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Call(BaseModel):
    stack: list[list[list[float]]]


def main(archive: str, port: str) -> None:
    torch.set_num_threads(1)  # its best setting for so small a model
    model = torch.jit.freeze(torch.jit.load(archive).eval())
    app = FastAPI(docs_url=None, redoc_url=None, telemetry={"auto_configure": False})

    @app.post("/v1/modules/mlp/methods/forward/run")
    async def run(call: Call) -> dict[str, list[list[list[float]]]]:
        with torch.inference_mode():
            return {"stack": [model(torch.tensor(call.stack[0])).tolist()]}

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error", access_log=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
