import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/**
 * The admin calls that rdkafka lacks.
 *
 * <p>{@code BROKERS quota CLIENT_ID BYTES_A_SECOND} limits a client's writes. {@code BROKERS allow
 * TYPE:PREFIX:OPERATION...} gives the user docfold ACLs.
 */
public final class Administer {
  private Administer() {}

  /** Runs one command. */
  public static void main(String[] arguments) throws Exception {
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
      if (arguments[1].equals("quota")) {
        var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, arguments[2]));
        var rate = new ClientQuotaAlteration.Op("producer_byte_rate", Double.valueOf(arguments[3]));
        var alteration = new ClientQuotaAlteration(client, List.of(rate));
        admin.alterClientQuotas(List.of(alteration)).all().get();
      } else {
        var rules = List.of(arguments).subList(2, arguments.length);
        admin.createAcls(rules.stream().map(Administer::binding).toList()).all().get();
      }
    }
  }

  private static AclBinding binding(String rule) {
    String[] parts = rule.split(":");
    var operation = AclOperation.fromString(parts[2]);
    return new AclBinding(
        new ResourcePattern(ResourceType.fromString(parts[0]), parts[1], PatternType.PREFIXED),
        new AccessControlEntry("User:docfold", "*", operation, AclPermissionType.ALLOW));
  }
}
