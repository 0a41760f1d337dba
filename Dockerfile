FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY service service
COPY policies policies
# Two environments, so that the build backend is pinned too, and neither it nor pip is shipped.
RUN python -m venv /opt/build && /opt/build/bin/pip install -c constraints.txt hatchling
RUN /opt/build/bin/hatchling build -t wheel
RUN python -m venv --without-pip /opt/propense \
    && /opt/build/bin/pip --python /opt/propense/bin/python install \
        --only-binary :all: -c constraints.txt dist/*.whl

FROM python:3.11-slim-bookworm
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp propense \
    && install -d -o 10001 -g 10001 /var/lib/propense
COPY --from=build /opt/propense /opt/propense
ENV PATH=/opt/propense/bin:$PATH PROPENSE_HOST=0.0.0.0
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/propense
EXPOSE 8000
ENTRYPOINT ["propense"]
CMD ["serve"]
