package peer;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.stream.IntStream;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The job in Kafka Streams, exactly once.
 *
 * <p>Arguments: brokers, prefix, state folder, then any settings as name=value. With store=memory,
 * pending decisions are kept in memory and not in RocksDB.
 */
public final class Job {
  record Context(String id, String experiment, Map<String, Object> features) {}

  record Reward(String id, String experiment, double reward) {}

  record Pending(int arm, double probability, long model, long time, Map<String, Object> features) {}

  record Decision(
      String id, String experiment, String arm, double probability, String reason, long epoch,
      long model, long time) {}

  record Outcome(
      String id, String experiment, String arm, double probability, String reason, long epoch,
      long model, long time, Map<String, Object> features, double reward, String status) {}

  private static final String STORE = "pending";
  private static final List<String> NAMES = IntStream.range(0, 10).mapToObj(i -> "arm-" + i).toList();
  private static final ObjectMapper JSON =
      new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
  // There is one stream thread, so the tasks can share the policy.
  private static final Thompson POLICY = new Thompson();

  static final class Decide extends ContextualFixedKeyProcessor<String, Context, Decision> {
    @Override
    public void process(FixedKeyRecord<String, Context> record) {
      KeyValueStore<String, Pending> store = context().getStateStore(STORE);
      Context asked = record.value();
      int arm = POLICY.draw();
      double probability = POLICY.probability(arm);
      long model = POLICY.learned();
      long now = context().currentSystemTimeMs();
      store.put(record.key(), new Pending(arm, probability, model, now, asked.features()));
      context().forward(record.withValue(new Decision(
          asked.id(), asked.experiment(), NAMES.get(arm), probability, "policy", 0, model, now)));
    }
  }

  static final class Join extends ContextualFixedKeyProcessor<String, Reward, Outcome> {
    @Override
    public void process(FixedKeyRecord<String, Reward> record) {
      KeyValueStore<String, Pending> store = context().getStateStore(STORE);
      Pending made = store.delete(record.key());
      if (made == null) {
        return;
      }
      Reward paid = record.value();
      POLICY.learn(made.arm(), paid.reward());
      context().forward(record.withValue(new Outcome(
          paid.id(), paid.experiment(), NAMES.get(made.arm()), made.probability(), "policy", 0,
          made.model(), made.time(), made.features(), paid.reward(), "rewarded")));
    }
  }

  public static void main(String[] args) {
    String prefix = args[1];
    var settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, prefix + ".streams");
    settings.put(StreamsConfig.STATE_DIR_CONFIG, args[2]);
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    for (String setting : List.of(args).subList(3, args.length)) {
      String[] parts = setting.split("=", 2);
      settings.put(parts[0], parts[1]);
    }

    var keys = Serdes.String();
    var builder = new StreamsBuilder();
    var store = "memory".equals(settings.remove("store"))
        ? Stores.inMemoryKeyValueStore(STORE)
        : Stores.persistentKeyValueStore(STORE);
    builder.addStateStore(Stores.keyValueStoreBuilder(store, keys, json(Pending.class)));
    builder.stream(prefix + ".contexts", Consumed.with(keys, json(Context.class)))
        .processValues(Decide::new, STORE)
        .to(prefix + ".decisions", Produced.with(keys, json(Decision.class)));
    builder.stream(prefix + ".rewards", Consumed.with(keys, json(Reward.class)))
        .processValues(Join::new, STORE)
        .to(prefix + ".outcomes", Produced.with(keys, json(Outcome.class)));

    var streams = new KafkaStreams(builder.build(), settings);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }

  private static <T> Serde<T> json(Class<T> type) {
    ObjectReader reader = JSON.readerFor(type);
    ObjectWriter writer = JSON.writerFor(type);
    return Serdes.serdeFrom(
        (topic, value) -> {
          try {
            return value == null ? null : writer.writeValueAsBytes(value);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        },
        (topic, bytes) -> {
          try {
            return bytes == null ? null : reader.readValue(bytes);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        });
  }
}
