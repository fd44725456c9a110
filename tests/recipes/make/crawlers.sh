#!/usr/bin/env bash
# Crawls the site of pages.py, and puts each tool's output in ../fixtures.
# Needs wget, and from pip: scrapy, trafilatura, news-please, pandas and pyarrow.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
cd "$work"
export TZ=UTC PYTHONDONTWRITEBYTECODE=1 no_proxy=127.0.0.1 TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS=
site=http://127.0.0.1:8642
python3 "$here/pages.py" 8642 2>server.log &
server=$!
trap 'kill $server; rm -rf "$work"' EXIT
wget -q --retry-connrefused --waitretry 1 --tries 10 -P html $site/{tides,ferry}

# Wget ends with status 8 when a server has answered with an error.
archive() {
    wget -q --tries 1 --no-http-keep-alive --compression gzip --no-warc-keep-log --delete-after "$@" \
        $site/{tides,ferry,market,fair,lock,pier} || [ $? = 8 ]
    sleep 1
}

archive --warc-file monday --warc-cdx
touch tuesday
archive --warc-file tuesday --warc-dedup monday.cdx
rm tuesday
archive --warc-file wednesday --warc-dedup monday.cdx

scrapy runspider "$here/spider.py" -L WARNING -s TELNETCONSOLE_ENABLED=0 -s COOKIES_ENABLED=0 -O scrapy.jsonl -O scrapy.json

# trafilatura does not fetch from loopback, so it reads saved pages.
for page in html/*; do
    trafilatura --json --with-metadata <"$page"
done >trafilatura.jsonl

python3 - <<'END'
import json

import pandas as pd
from newsplease import NewsPlease

with open("news-please.jsonl", "w") as file:
    for page in ("tides", "ferry"):
        article = NewsPlease.from_url(f"http://127.0.0.1:8642/{page}", fetch_images=False)
        print(json.dumps(article.get_serializable_dict()), file=file)

frame = pd.DataFrame({
    "url": ["https://example.com/tides", "https://example.com/tides", "https://example.com/ferry"],
    "fetched": pd.to_datetime(["2024-03-05 11:00", "2024-03-04 11:00", "2024-03-04 11:00"]),
    "published": pd.to_datetime(["2024-03-02", "2024-03-01", None]),
    "title": ["Tides", "Tides", None],
    "body": ['High tide is at 12:40,\nsays the "office".', "High tide is at noon.", "The ferry café is open."],
})
frame.to_json("pandas.jsonl", orient="records", lines=True, date_format="iso")
frame.to_json("pandas.json", orient="records")
frame.to_csv("pages.csv", index=False)
frame.assign(fetched=frame["fetched"].dt.tz_localize("UTC")).to_parquet("pages.parquet")
END
cp ./*.warc.gz ./*.json ./*.jsonl pages.csv pages.parquet "$here/../fixtures"
