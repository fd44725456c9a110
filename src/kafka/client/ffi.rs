//! What rdkafka does not wrap safely: the ids of topics, one group's members, our permissions, headers and tokens.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::time::{SystemTime, UNIX_EPOCH};

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{
    self as rd, rd_kafka_AclOperation_t as AclOperation, rd_kafka_admin_op_t as AdminCall,
    rd_kafka_consumer_group_state_t as GroupState,
};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::message::{BorrowedMessage, Header};
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext};
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED as GROUP_DENIED, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR,
};

use super::deadline::REQUEST_TIMEOUT;

/// What an ACL can allow, with its number in Kafka's protocol.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Permission {
    Read = 3,
    Write = 4,
    Delete = 6,
}

/// The operations that the broker allows us, or `None` if it did not say.
pub(crate) struct Allowed(Option<Vec<u32>>);

impl Allowed {
    pub fn denies(&self, operation: Permission) -> bool {
        self.0.as_ref().is_some_and(|allowed| !allowed.contains(&(operation as u32)))
    }

    /// # Safety
    /// `operations` is null, or points to `count` values.
    unsafe fn copy(operations: *const AclOperation, count: usize) -> Self {
        if operations.is_null() {
            return Self(None);
        }
        // SAFETY: the caller's promise. They are read as numbers, since a broker may know more of them.
        Self(Some(unsafe { std::slice::from_raw_parts(operations.cast::<u32>(), count) }.to_vec()))
    }
}

pub(crate) struct TopicDescription {
    /// Tells the topic from an earlier one of the same name.
    pub id: String,
    pub allowed: Allowed,
}

pub(crate) struct GroupDescription {
    pub allowed: Allowed,
    /// There are none during a rebalance.
    pub members: Vec<Member>,
}

pub(crate) struct Member {
    pub client_id: String,
    /// Each with its topic.
    pub partitions: Vec<(String, i32)>,
}

impl Member {
    /// # Safety
    /// `member` is one of an event that is still alive.
    unsafe fn copy(member: *const rd::rd_kafka_MemberDescription_t) -> Self {
        // SAFETY: the caller's promise. Each pointer is checked before it is read, and a list has `cnt` elements.
        unsafe {
            let text = |text: *const c_char| {
                if text.is_null() {
                    String::new()
                } else {
                    CStr::from_ptr(text).to_string_lossy().into_owned()
                }
            };
            let mut partitions = Vec::new();
            if let Some(assignment) = rd::rd_kafka_MemberDescription_assignment(member).as_ref()
                && let Some(list) = rd::rd_kafka_MemberAssignment_partitions(assignment).as_ref()
            {
                for index in 0..list.cnt as usize {
                    let element = &*list.elems.add(index);
                    partitions.push((text(element.topic), element.partition));
                }
            }
            Self { client_id: text(rd::rd_kafka_MemberDescription_client_id(member)), partitions }
        }
    }
}

/// Makes an admin request with `send`, and gives a successful answer to `read`. Without a `broker`,
/// librdkafka chooses one.
fn ask<C: ClientContext, T>(
    client: &Client<C>,
    call: AdminCall,
    broker: Option<i32>,
    send: impl FnOnce(*const rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
    read: impl FnOnce(*mut rd::rd_kafka_event_t) -> Option<T>,
) -> Option<T> {
    // SAFETY: `client` outlives the calls. The options, the queue and the event are each destroyed
    // once, after their last use.
    unsafe {
        let options = rd::rd_kafka_AdminOptions_new(client.native_ptr(), call);
        let error = rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        if !error.is_null() {
            rd::rd_kafka_error_destroy(error);
        }
        if let Some(broker) = broker {
            let mut reason = [0; 256];
            rd::rd_kafka_AdminOptions_set_broker(options, broker, reason.as_mut_ptr(), reason.len());
        }
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        send(options, queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        let event = rd::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let mut answer = None;
        if !event.is_null() {
            if rd::rd_kafka_event_error(event) == NO_ERROR {
                answer = read(event);
            }
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_queue_destroy(queue);
        answer
    }
}

pub(crate) fn describe_topic<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    broker: Option<i32>,
) -> Option<TopicDescription> {
    let name = CString::new(topic).ok()?;
    // SAFETY: `client` and `name` outlive the call, which copies the collection.
    let send = |options, queue| unsafe {
        let topics = rd::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        rd::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
        rd::rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: each pointer is checked before it is read, and what the event owns is copied.
    let read = |event| unsafe {
        let result = rd::rd_kafka_event_DescribeTopics_result(event).as_ref()?;
        let mut count = 0;
        let described = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count != 1 || !rd::rd_kafka_TopicDescription_error(*described).is_null() {
            return None;
        }
        let id = rd::rd_kafka_Uuid_base64str(rd::rd_kafka_TopicDescription_topic_id(*described));
        if id.is_null() {
            return None;
        }
        let operations = rd::rd_kafka_TopicDescription_authorized_operations(*described, &mut count);
        Some(TopicDescription {
            id: CStr::from_ptr(id).to_string_lossy().into_owned(),
            allowed: Allowed::copy(operations, count),
        })
    };
    ask(client, AdminCall::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, broker, send, read)
}

/// `None` unless `broker` is the group's coordinator, and answers.
///
/// rdkafka's listing of groups fails unless every broker answers. And librdkafka must not be left to find the
/// coordinator: if that fails while brokers come and go, it frees the request twice and aborts.
pub(crate) fn describe_group<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    broker: i32,
) -> Option<GroupDescription> {
    let name = CString::new(group).ok()?;
    // SAFETY: `client` and `name` outlive the call, which copies the name.
    let send = |options, queue| unsafe {
        rd::rd_kafka_DescribeConsumerGroups(client.native_ptr(), &mut name.as_ptr(), 1, options, queue);
    };
    // SAFETY: each pointer is checked before it is read, and what the event owns is copied.
    let read = |event| unsafe {
        let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event).as_ref()?;
        let mut count = 0;
        let described = rd::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count != 1 {
            return None;
        }
        let error = rd::rd_kafka_ConsumerGroupDescription_error(*described);
        if !error.is_null() {
            let denied = GroupDescription { allowed: Allowed(Some(Vec::new())), members: Vec::new() };
            return (rd::rd_kafka_error_code(error) == GROUP_DENIED).then_some(denied);
        }
        let mut members = Vec::new();
        if rd::rd_kafka_ConsumerGroupDescription_state(*described)
            == GroupState::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE
        {
            for index in 0..rd::rd_kafka_ConsumerGroupDescription_member_count(*described) {
                members.push(Member::copy(rd::rd_kafka_ConsumerGroupDescription_member(*described, index)));
            }
        }
        let operations = rd::rd_kafka_ConsumerGroupDescription_authorized_operations(*described, &mut count);
        Some(GroupDescription { allowed: Allowed::copy(operations, count), members })
    };
    ask(client, AdminCall::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, Some(broker), send, read)
}

/// A message's headers, without any whose name is not UTF-8: rdkafka's accessor panics on those.
pub(crate) fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<Header<'a, &'a [u8]>> {
    let (mut all, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: names and values belong to the message, which outlives the result. Each pointer is
    // read only after the call that sets it has succeeded.
    unsafe {
        if rd::rd_kafka_message_headers(message.ptr(), &mut all) != NO_ERROR {
            return found;
        }
        for index in 0..rd::rd_kafka_header_cnt(all) {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            if rd::rd_kafka_header_get_all(all, index, &mut name, &mut value, &mut size) == NO_ERROR
                && let Ok(key) = CStr::from_ptr(name).to_str()
            {
                let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                found.push(Header { key, value });
            }
        }
    }
    found
}

/// Any of rdkafka's clients.
pub(crate) trait NativeClient: Send + Sync {
    /// It is valid for as long as `self` lives.
    fn native(&self) -> *mut rd::rd_kafka_t;
}

impl<C: ConsumerContext> NativeClient for BaseConsumer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> NativeClient for BaseProducer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> NativeClient for FutureProducer<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> NativeClient for AdminClient<C> {
    fn native(&self) -> *mut rd::rd_kafka_t {
        self.inner().native_ptr()
    }
}

/// Gives `client` its OAUTHBEARER token. rdkafka would ask for one only in a poll, which some clients never do.
pub(crate) fn set_token(
    client: &impl NativeClient,
    token: &str,
    expires: SystemTime,
    principal: &str,
    extensions: &[String],
) -> Result<(), String> {
    let text = |text: &str| CString::new(text).map_err(|_| "it holds a NUL");
    let (token, principal) = (text(token)?, text(principal)?);
    let extensions = extensions.iter().map(|part| text(part)).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = extensions.iter().map(|part| part.as_ptr()).collect();
    let expires = expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let mut reason = [0u8; 256];
    // SAFETY: the strings outlive the call, which copies them, and each length is that of its own array.
    let code = unsafe {
        rd::rd_kafka_oauthbearer_set_token(
            client.native(),
            token.as_ptr(),
            expires,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr().cast(),
            reason.len(),
        )
    };
    if code == NO_ERROR {
        return Ok(());
    }
    Err(CStr::from_bytes_until_nul(&reason).unwrap_or_default().to_string_lossy().into_owned())
}
