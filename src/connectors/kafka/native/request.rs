//! The requests that this client makes. `kafka-protocol` pairs them with their answers only in a build that has the broker's
//! half of every message too.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

pub(crate) trait Request: Encodable + HeaderVersion + Send + Sync {
    const KEY: ApiKey;
    /// The latest that the broker has too is used.
    const VERSIONS: RangeInclusive<i16>;
    /// For how long its broker may be silent.
    const PATIENCE: Duration;
    type Response: Decodable + HeaderVersion + Send;

    /// A broker that enforces a quota answers at once, and asks the client to wait this long before it sends more.
    fn throttle(answer: &Self::Response) -> Duration;
}

macro_rules! requests {
    ($($key:ident: $request:ident -> $response:ident, $versions:expr, $seconds:literal $(, $throttle:ident)?;)*) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            const PATIENCE: Duration = Duration::from_secs($seconds);
            type Response = messages::$response;

            fn throttle(_answer: &Self::Response) -> Duration {
                Duration::from_millis(0 $(+ u64::try_from(_answer.$throttle).unwrap_or(0))?)
            }
        }
    )*};
}

// What a source needs goes back to Kafka 0.11, or 1.0 with SASL.
requests! {
    AddPartitionsToTxn: AddPartitionsToTxnRequest -> AddPartitionsToTxnResponse, 3..=3, 15, throttle_time_ms;
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse, 0..=3, 10;
    CreateAcls: CreateAclsRequest -> CreateAclsResponse, 1..=3, 20, throttle_time_ms;
    CreatePartitions: CreatePartitionsRequest -> CreatePartitionsResponse, 0..=3, 20, throttle_time_ms;
    CreateTopics: CreateTopicsRequest -> CreateTopicsResponse, 4..=7, 20, throttle_time_ms;
    DeleteAcls: DeleteAclsRequest -> DeleteAclsResponse, 1..=3, 20, throttle_time_ms;
    DeleteGroups: DeleteGroupsRequest -> DeleteGroupsResponse, 0..=2, 10, throttle_time_ms;
    DeleteTopics: DeleteTopicsRequest -> DeleteTopicsResponse, 1..=5, 20, throttle_time_ms;
    DescribeAcls: DescribeAclsRequest -> DescribeAclsResponse, 1..=3, 20, throttle_time_ms;
    DescribeConfigs: DescribeConfigsRequest -> DescribeConfigsResponse, 1..=4, 10, throttle_time_ms;
    DescribeGroups: DescribeGroupsRequest -> DescribeGroupsResponse, 0..=5, 5, throttle_time_ms;
    EndTxn: EndTxnRequest -> EndTxnResponse, 3..=5, 15, throttle_time_ms;
    Fetch: FetchRequest -> FetchResponse, 4..=12, 15, throttle_time_ms;
    FindCoordinator: FindCoordinatorRequest -> FindCoordinatorResponse, 1..=3, 5, throttle_time_ms;
    Heartbeat: HeartbeatRequest -> HeartbeatResponse, 1..=4, 5, throttle_time_ms;
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest -> IncrementalAlterConfigsResponse, 0..=1, 10, throttle_time_ms;
    InitProducerId: InitProducerIdRequest -> InitProducerIdResponse, 4..=4, 15, throttle_time_ms;
    ListGroups: ListGroupsRequest -> ListGroupsResponse, 4..=4, 5, throttle_time_ms;
    ListOffsets: ListOffsetsRequest -> ListOffsetsResponse, 2..=7, 30, throttle_time_ms;
    Metadata: MetadataRequest -> MetadataResponse, 4..=12, 5, throttle_time_ms;
    OffsetCommit: OffsetCommitRequest -> OffsetCommitResponse, 2..=8, 5, throttle_time_ms;
    OffsetFetch: OffsetFetchRequest -> OffsetFetchResponse, 2..=7, 5, throttle_time_ms;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest -> OffsetForLeaderEpochResponse, 2..=4, 5, throttle_time_ms;
    Produce: ProduceRequest -> ProduceResponse, 3..=9, 15, throttle_time_ms;
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse, 0..=2, 10;
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse, 1..=1, 10;
}
