"""The yardstick for HTTP: FastAPI routes that return a constant."""

from fastapi import FastAPI

app = FastAPI()


@app.get("/async")
async def on_the_loop() -> dict[str, bool]:
    return {"ok": True}


@app.get("/def")
def on_a_thread() -> dict[str, bool]:
    return {"ok": True}
