import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Caps max.message.bytes at 4 MiB, as a managed broker would. */
public final class CappedTopics implements CreateTopicPolicy {
  @Override
  public void validate(RequestMetadata request) {
    if (Long.parseLong(request.configs().getOrDefault("max.message.bytes", "0")) > 4 << 20) {
      throw new PolicyViolationException("max.message.bytes is too high");
    }
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}
}
