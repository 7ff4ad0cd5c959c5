import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as managed clusters do, and compaction for names that start with "no". */
public class ManagedPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        for (String key : new String[] {"segment.bytes", "min.cleanable.dirty.ratio"}) {
            if (topic.configs().containsKey(key)) {
                throw new PolicyViolationException(key + " is not allowed");
            }
        }
        if (topic.topic().startsWith("no") && topic.configs().containsValue("compact")) {
            throw new PolicyViolationException("compaction is not allowed");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
