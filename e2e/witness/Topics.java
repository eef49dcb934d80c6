import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Administers topics, consumer groups and ACLs. A change returns once the broker shows it. */
final class Topics {
    private static final Map<String, Admin> ADMINS = new ConcurrentHashMap<>();

    private static Admin admin(String bootstrap) {
        return ADMINS.computeIfAbsent(bootstrap, address -> Admin.create(Map.of("bootstrap.servers", address)));
    }

    static void ensure(String bootstrap, String topic, int partitions) throws Exception {
        if (!exists(admin(bootstrap), topic)) create(admin(bootstrap), topic, partitions, Map.of(), MissingNode.getInstance());
    }

    static Object administer(String bootstrap, String topic, JsonNode request) throws Exception {
        Admin admin = admin(bootstrap);
        int partitions = request.path("partitions").asInt();
        TopicPartition partition = new TopicPartition(topic, request.path("partition").asInt());
        long offset = request.path("offset").asLong();
        String group = request.path("group").asText();
        Map<String, String> configs = new HashMap<>();
        request.path("configs").properties().forEach(entry -> configs.put(entry.getKey(), entry.getValue().asText()));
        switch (request.path("verb").asText()) {
            case "create" -> create(admin, topic, partitions, configs, request.path("replicas"));
            case "grow" -> {
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
                await(() -> partitionCount(admin, topic) == partitions);
            }
            case "delete" -> {
                admin.deleteTopics(List.of(topic)).all().get();
                await(() -> !exists(admin, topic));
            }
            case "configure" -> {
                admin.incrementalAlterConfigs(Map.of(resource(topic), configs.entrySet().stream()
                        .map(entry -> new AlterConfigOp(new ConfigEntry(entry.getKey(), entry.getValue()), AlterConfigOp.OpType.SET))
                        .toList())).all().get();
                await(() -> configs(admin, topic).entrySet().containsAll(configs.entrySet()));
            }
            case "trim" -> admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offset))).all().get();
            case "commit" -> admin.alterConsumerGroupOffsets(group, Map.of(partition, new OffsetAndMetadata(offset))).all().get();
            case "throttle" -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
                    new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, request.get("client").asText())),
                    List.of(new ClientQuotaAlteration.Op(request.get("quota").asText(), request.get("rate").asDouble()))))).all().get();
            case "permit" -> permit(admin, topic, request);
            case "revoke" -> admin.deleteAcls(List.of(binding(topic, request).toFilter())).all().get();
            case "acls" -> {
                return admin.describeAcls(AclBindingFilter.ANY).values().get().stream().filter(acl -> acl.pattern().name().equals(topic))
                        .map(acl -> acl.entry().permissionType() + " " + acl.entry().principal() + " " + acl.entry().operation()).sorted().toList();
            }
            case "password" -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(request.get("user").asText(),
                    new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), request.get("password").asText()))).all().get();
            case "describe" -> {
                if (!exists(admin, topic)) return null;
                return Map.of("partitions", partitionCount(admin, topic), "configs", configs(admin, topic));
            }
            case "replicas" -> {
                return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().stream().map(it -> Map.of(
                        "leader", it.leader() == null ? -1 : it.leader().id(), "all", it.replicas().size(), "inSync", it.isr().size())).toList();
            }
            case "electUncleanly" -> admin.electLeaders(org.apache.kafka.common.ElectionType.UNCLEAN, Set.of(partition)).partitions().get();
            case "ends" -> {
                return ends(admin, topic);
            }
            case "committed" -> {
                Map<TopicPartition, OffsetAndMetadata> offsets =
                        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
                return IntStream.range(0, partitionCount(admin, topic)).mapToObj(index -> offsets.get(new TopicPartition(topic, index)))
                        .map(committed -> committed == null ? -1 : committed.offset()).toList();
            }
            default -> throw new IllegalArgumentException("unknown verb in " + request);
        }
        return null;
    }

    private static void create(Admin admin, String topic, int partitions, Map<String, String> configs, JsonNode replicas)
            throws Exception {
        Map<Integer, List<Integer>> placed = new HashMap<>();
        for (JsonNode nodes : replicas) {
            List<Integer> ids = new ArrayList<>();
            nodes.forEach(node -> ids.add(node.asInt()));
            placed.put(placed.size(), ids);
        }
        NewTopic wanted = placed.isEmpty() ? new NewTopic(topic, Optional.of(partitions), Optional.empty()) : new NewTopic(topic, placed);
        admin.createTopics(List.of(wanted.configs(configs))).all().get();
        await(() -> isServed(admin, topic));
    }

    /** Each request may go to another broker, which may not have heard of the topic yet. */
    private static boolean isServed(Admin admin, String topic) throws Exception {
        try {
            ends(admin, topic);
            return true;
        } catch (ExecutionException failure) {
            if (failure.getCause() instanceof UnknownTopicOrPartitionException) return false;
            throw failure;
        }
    }

    /** Once a resource has an ACL, it is closed to whatever no ACL allows. */
    private static AclBinding binding(String topic, JsonNode request) {
        return new AclBinding(new ResourcePattern(ResourceType.fromString(constant(request, "resource", "Topic")), topic,
                PatternType.fromString(constant(request, "pattern", "Literal"))),
                new AccessControlEntry("User:" + request.get("user").asText(), "*",
                        AclOperation.fromString(constant(request, "operation", "")),
                        AclPermissionType.fromString(constant(request, "permission", "Allow"))));
    }

    private static void permit(Admin admin, String topic, JsonNode request) throws Exception {
        AclBinding binding = binding(topic, request);
        admin.createAcls(List.of(binding)).all().get();
        await(() -> !admin.describeAcls(binding.toFilter()).values().get().isEmpty());
    }

    /** Turns TransactionalId into TRANSACTIONAL_ID. */
    private static String constant(JsonNode request, String field, String fallback) {
        return request.path(field).asText(fallback).replaceAll("([a-z])([A-Z])", "$1_$2").toUpperCase(java.util.Locale.ROOT);
    }

    private static List<Long> ends(Admin admin, String topic) throws Exception {
        List<TopicPartition> partitions =
                IntStream.range(0, partitionCount(admin, topic)).mapToObj(index -> new TopicPartition(topic, index)).toList();
        Map<TopicPartition, OffsetSpec> query = new HashMap<>();
        partitions.forEach(partition -> query.put(partition, OffsetSpec.latest()));
        var ends = admin.listOffsets(query).all().get();
        return partitions.stream().map(partition -> ends.get(partition).offset()).toList();
    }

    private static ConfigResource resource(String topic) {
        return new ConfigResource(ConfigResource.Type.TOPIC, topic);
    }

    private static Map<String, String> configs(Admin admin, String topic) throws Exception {
        Map<String, String> configs = new HashMap<>();
        admin.describeConfigs(List.of(resource(topic))).all().get().get(resource(topic)).entries()
                .forEach(entry -> configs.put(entry.name(), entry.value()));
        return configs;
    }

    private static boolean exists(Admin admin, String topic) throws Exception {
        return admin.listTopics().names().get().contains(topic);
    }

    private static int partitionCount(Admin admin, String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size();
    }

    private static void await(Callable<Boolean> condition) throws Exception {
        for (int attempt = 0; !condition.call(); attempt++) {
            if (attempt == 1200) throw new IllegalStateException("the broker did not show the change within a minute");
            Thread.sleep(50);
        }
    }
}
