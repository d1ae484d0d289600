#!/bin/sh
# A tour with nothing but redis-cli and curl. README.md says how to start Redis and the worker.
set -eu
redis=${STREAMREC_REDIS_URL:-redis://localhost:6379}
worker=${WORKER_URL:-http://localhost:8377}

# XADD prints the entry's id. As `after`, it makes a query wait until the entry is applied.
send() { last=$(redis-cli -e -u "$redis" XADD example:events '*' "$@"); }
ask() { curl -sS --fail-with-body "$worker/v1/$1&after=$last"; echo; }

send type item item alien title Alien categories 'Films > Science fiction'
send type item item moon title Moon categories 'Films > Science fiction'
send type item item amelie title Amélie categories 'Films > Comedy'
send user kim item alien rating 5
send user kim item moon rating 5
send user lou item alien rating 4
send user lou item moon rating 5
send user lou item amelie rating 4
send user max item alien rating 5

echo '# max likes Alien. Which film next, and why?'
ask 'recommend?user=max&categories=Films&n=1&explain=true'

echo '# How many stars would he give Moon?'
ask 'predict?user=max&item=moon'

echo '# Which film is most like Alien, by a similarity chosen for this query?'
ask 'similar?id=alien&n=1&similarity=jaccard:shrink=0'

echo '# Moon is withdrawn, and leaves every list at once.'
send type hide item moon
ask 'recommend?user=max&categories=Films'
send type unhide item moon

echo '# Without a Redis client, POST the event. Its position serves as an id does.'
receipt=$(curl -sS --fail-with-body "$worker/v1/events" -H 'Content-Type: application/json' \
    -d '{"type": "view", "user": "max", "item": "moon"}')
last=$(echo "$receipt" | sed 's/.*"position":"\([^"]*\)".*/\1/')
ask 'history?user=max'

echo '# A bad event is set aside with its reason, and holds up no other.'
send user kim item amelie rating five
ask 'status?fresh=true'
curl -sS --fail-with-body "$worker/v1/rejected?n=1"; echo

echo '# max asks to be forgotten.'
send type forget user max
ask 'history?user=max'
