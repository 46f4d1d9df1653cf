# For x86-64 and ARM64. Every dependency has a wheel for both, so only fewclip's kernels are compiled.
FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY . /source
RUN python -m venv /opt/fewclip && \
    /opt/fewclip/bin/pip install --no-cache-dir --only-binary :all: "/source[cpu,video,serve]"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/fewclip /opt/fewclip
ENV PATH=/opt/fewclip/bin:$PATH XDG_STATE_HOME=/data/.state
USER 1000:1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["fewclip"]
CMD ["serve", "bundle", "--host", "0.0.0.0", "--token-file", "token.txt"]
