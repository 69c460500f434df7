"""tuspyserver as it comes, and a way to download. Arguments: PORT FOLDER [buffered].

With `buffered`, it uses a storage class that keeps each request in memory until its end.
"""

import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.responses import FileResponse
from tuspyserver import create_tus_router
from tuspyserver.storage.local import LocalFileStorage

port, folder, *options = sys.argv[1:]
app = FastAPI()
if options == ["buffered"]:
    app.include_router(create_tus_router(storage=LocalFileStorage(folder)))
else:
    app.include_router(create_tus_router(files_dir=folder))


@app.get("/files/{upload}")
def download(upload: str) -> FileResponse:
    return FileResponse(Path(folder) / upload)


uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")
