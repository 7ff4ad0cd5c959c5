"""librdkafka's mock cluster, by its C interface: confluent-kafka cannot set its partitions."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import CDLL, c_char_p, c_size_t, c_void_p

from confluent_kafka import cimpl

from armstream_schemas import ArmstreamError

_PRODUCER, _BROKERS, _REPLICAS = 0, 1, 1


@contextmanager
def mock_cluster(partitions: Mapping[str, int]) -> Iterator[str]:
    """A broker in this process, with so many partitions of each topic. Yields its address."""
    library, no_message = CDLL(cimpl.__file__), (None, c_size_t(0))

    def new(function: str, *arguments: object) -> c_void_p:
        library_function = getattr(library, function)
        library_function.restype = c_void_p
        if not (address := library_function(*arguments)):
            raise ArmstreamError(f"cannot start the embedded broker: {function} failed")
        return c_void_p(address)

    with ExitStack() as stack:
        settings = new("rd_kafka_conf_new")
        library.rd_kafka_conf_set(settings, b"log_level", b"0", *no_message)
        owner = new("rd_kafka_new", _PRODUCER, settings, *no_message)
        stack.callback(library.rd_kafka_destroy, owner)
        cluster = new("rd_kafka_mock_cluster_new", owner, _BROKERS)
        stack.callback(library.rd_kafka_mock_cluster_destroy, cluster)
        for topic, count in partitions.items():
            library.rd_kafka_mock_topic_create(cluster, topic.encode(), count, _REPLICAS)
        address = c_char_p(new("rd_kafka_mock_cluster_bootstraps", cluster).value)
        yield (address.value or b"").decode()
