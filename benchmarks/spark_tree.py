"""Fit Spark MLlib's tree of depth 10 on an Agrawal Parquet file: python benchmarks/spark_tree.py FILE.

It prints the elapsed seconds, excluding the startup of the Spark session.
"""

import sys
import time

from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import SparkSession

STRING_COLUMNS = ["car", "zipcode", "class"]
SPARK_CONFIG = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.driver.memory": "4g",
}


def fit_tree(session, data_path):
    table = session.read.parquet(data_path)
    indexer = StringIndexer(inputCols=STRING_COLUMNS, outputCols=[f"{name} code" for name in STRING_COLUMNS])
    encoded_table = indexer.fit(table).transform(table)
    feature_names = [name for name in encoded_table.columns if name not in (*STRING_COLUMNS, "class code")]
    training_data = VectorAssembler(inputCols=feature_names, outputCol="features").transform(encoded_table)
    DecisionTreeClassifier(labelCol="class code", maxDepth=10).fit(training_data)


def main():
    with SparkSession.builder.master("local[2]").config(map=SPARK_CONFIG).getOrCreate() as session:
        start_time = time.perf_counter()
        fit_tree(session, sys.argv[1])
        print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
