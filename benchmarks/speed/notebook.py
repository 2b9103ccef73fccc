"""The baseline notebook: BERTopic with its defaults, then DistilBERT SST-2 on each review."""

import sys

import pandas as pd
from bertopic import BERTopic
from transformers import pipeline

texts = pd.read_parquet(sys.argv[1])["text"].tolist()
BERTopic().fit_transform(texts)
classify = pipeline(
    "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
)
classify(sorted(texts, key=len), batch_size=32, truncation=True)
