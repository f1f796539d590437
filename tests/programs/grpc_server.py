"""A server on gRPC's own library. It prints its two addresses, and then a line for each request that it takes.

OTLP's messages and service are OpenTelemetry's generated code. Parca's have no package, so they are read by field.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, unknown_fields
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2, profiles_service_pb2_grpc


def tenant(context):
    return dict(context.invocation_metadata())["x-scope-orgid"]


class Profiles(profiles_service_pb2_grpc.ProfilesServiceServicer):
    is_busy = True

    def Export(self, request, context):
        if self.is_busy:
            self.is_busy = False
            status = status_pb2.Status()
            status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": 100_000_000}))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "später")
        strings, resource = request.dictionary.string_table, request.resource_profiles[0]
        service = next(it.value.string_value for it in resource.resource.attributes if it.key == "service.name")
        kind = strings[resource.scope_profiles[0].profiles[0].sample_type.type_strindex]
        functions = {strings[it.name_strindex] for it in request.dictionary.function_table}
        print("otlp", tenant(context), service, kind, *functions & {"main"}, flush=True)
        return profiles_service_pb2.ExportProfilesServiceResponse(partial_success={"error_message": "noted"})


def field(message, *numbers):
    """The first field of each number, one within the other."""
    for number in numbers:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        message = next(it.data for it in fields if it.field_number == number)
    return message


def write_raw(request, context):
    print("parca", tenant(context), field(request, 2, 1, 1, 2).decode(), flush=True)
    return b""


parca = grpc.method_handlers_generic_handler(
    "parca.profilestore.v1alpha1.ProfileStoreService", {"WriteRaw": grpc.unary_unary_rpc_method_handler(write_raw)}
)
server = grpc.server(ThreadPoolExecutor(1), [parca])
profiles_service_pb2_grpc.add_ProfilesServiceServicer_to_server(Profiles(), server)
certificate = Path("ca.pem").read_bytes()
tls = grpc.ssl_server_credentials([(Path("key.pem").read_bytes(), certificate)], certificate, require_client_auth=True)
ports = [server.add_insecure_port("127.0.0.1:0"), server.add_secure_port("127.0.0.1:0", tls)]
server.start()
print(*(f"127.0.0.1:{port}" for port in ports), sep="\n", flush=True)
server.wait_for_termination()
