# One bundle, taught over HTTP, answers a camera's folder over MQTT. See docs/serve.md.
# It needs data/bundle/, data/camera/ and data/token.txt.
name: fewclip

x-fewclip: &fewclip
  build: .
  user: "${FEWCLIP_USER:-1000:1000}" # the owner of data/
  volumes:
    - type: bind
      source: ./data
      target: /data
      bind: { create_host_path: false }
  read_only: true
  tmpfs: [/tmp]
  restart: unless-stopped
  stop_grace_period: 70s # an upload may take 60

services:
  serve:
    <<: *fewclip
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
      start_period: 60s

  watch:
    <<: *fewclip
    command: [watch, bundle, camera, --new-only, --mqtt, "mqtt://mosquitto/fewclip/camera"]
    depends_on: [mosquitto]
    logging: { driver: local } # it rotates, and there is a line for each photo

  mosquitto:
    image: eclipse-mosquitto:2
    # It asks for no password, so its port is open to this machine alone.
    command: [mosquitto, -c, /mosquitto-no-auth.conf]
    ports: ["127.0.0.1:1883:1883"]
    restart: unless-stopped
