#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "daemon/frontends/resp/commands/transactions.h"
#include "proto/text/format.h"

namespace larder::resp {
namespace {

constexpr std::size_t kMaxClientFieldBytes = kKiB;

// Compares digests, so the time reveals neither the first differing byte nor a length mismatch.
bool CompareSecrets(std::string_view actual, std::string_view expected) {
  const auto compute_digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes;
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(compute_digest(actual).data(), compute_digest(expected).data(),
                       SHA256_DIGEST_LENGTH) == 0;
}

// On the unix socket the password is checked too, but only the groups determine the permission.
void AuthenticateClient(Call& call, std::string_view user, std::string_view password) {
  const std::string expected_password = call.registry.settings().Get().requirepass;
  bool password_matches = expected_password.empty() && !call.session.is_tcp;
  call.RunUnlocked(password.size(),
                   [&] { password_matches |= CompareSecrets(password, expected_password); });
  if (user != "default" || !password_matches) {
    throw CommandError{"WRONGPASS invalid username-password pair or user is disabled."};
  }
  if (call.session.is_tcp) call.session.SetPermission(Permission::kAdmin);
}

void HandleAuth(Call& call) {
  if (call.args.size() > 3) throw CommandError{kSyntaxError};
  if (call.args.size() == 2 && call.registry.settings().Get().requirepass.empty()) {
    throw CommandError{
        "ERR AUTH <password> called without any password configured for the default user. Are you "
        "sure your configuration is correct?"};
  }
  AuthenticateClient(call, call.args.size() == 3 ? call.args[1] : "default", call.args.back());
  call.reply.WriteOk();
}

// Validates a value that CLIENT LIST prints as one field.
std::string_view ValidateClientField(std::string_view argument,
                                     std::string_view field_name = "Client names") {
  if (argument.size() > kMaxClientFieldBytes) {
    throw CommandError{
        FormatText("ERR {} cannot be longer than {} bytes.", field_name, kMaxClientFieldBytes)};
  }
  if (std::ranges::any_of(argument, [](char byte) { return byte < '!' || byte > '~'; })) {
    throw CommandError{
        FormatText("ERR {} cannot contain spaces, newlines or special characters.", field_name)};
  }
  return argument;
}

void SetProtocolVersion(Call& call, Version version) {
  call.session.version = version;
  call.reply.set_version(version);
}

void HandleHello(Call& call) {
  Session& session = call.session;
  Version version = session.version;
  if (call.args.size() > 1) {
    const std::int64_t number =
        ToInteger(call.args[1], "ERR Protocol version is not an integer or out of range");
    if (number != 2 && number != 3) throw CommandError{"NOPROTO unsupported protocol version"};
    version = static_cast<Version>(number);
  }
  Arguments credentials;
  std::optional<std::string_view> name;
  for (std::size_t i = 2; i < call.args.size(); ++i) {
    const std::size_t remaining_count = call.args.size() - i - 1;
    if (MatchesKeyword(call.args[i], "auth") && remaining_count >= 2) {
      credentials = call.args.subspan(i + 1, 2);
      i += 2;
    } else if (MatchesKeyword(call.args[i], "setname") && remaining_count >= 1) {
      name = ValidateClientField(call.args[++i]);
    } else {
      throw CommandError{
          FormatText("ERR Syntax error in HELLO option '{}'", TruncateArgument(call.args[i]))};
    }
  }
  if (!credentials.empty()) AuthenticateClient(call, credentials[0], credentials[1]);
  if (session.needs_password()) {
    throw CommandError{
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO "
        "<proto> AUTH <user> <pass> option can be used to authenticate the client and select the "
        "RESP protocol version at the same time"};
  }
  if (name) session.name = *name;
  SetProtocolVersion(call, version);

  Writer& reply = call.reply;
  reply.BeginMap(7);
  for (const char* text : {"server", "redis", "version", kRedisVersion, "proto"})
    reply.WriteString(text);
  reply.WriteInteger(static_cast<int>(version));
  reply.WriteString("id");
  reply.WriteInteger(session.info.id);
  for (const char* text : {"mode", "standalone", "role", "master", "modules"})
    reply.WriteString(text);
  reply.BeginArray(0);
}

void HandleEcho(Call& call) {
  call.RunUnlocked(call.args[1].size(), [&] { call.reply.WriteString(call.args[1]); });
}

void HandlePing(Call& call) {
  if (call.args.size() > 2) throw MakeArityError(call.command->name);
  call.args.size() == 2 ? HandleEcho(call) : call.reply.WriteStatus("PONG");
}

void HandleSelect(Call& call) {
  RequireDatabaseZero(call.args[1]);
  call.reply.WriteOk();
}

void HandleQuit(Call& call) {
  call.session.quitting = true;
  call.reply.WriteOk();
}

void HandleReset(Call& call) {
  EndTransaction(call);
  SetProtocolVersion(call, Version::kResp2);
  call.session.name.clear();
  if (call.session.is_tcp) call.session.SetPermission(Permission::kNone);
  call.reply.WriteStatus("RESET");
}

void HandleClientId(Call& call) { call.reply.WriteInteger(call.session.info.id); }

void HandleClientGetname(Call& call) {
  call.session.name.empty() ? call.reply.WriteNull() : call.reply.WriteString(call.session.name);
}

void HandleClientSetname(Call& call) {
  call.session.name = ValidateClientField(call.args[2]);
  call.reply.WriteOk();
}

void HandleClientSetinfo(Call& call) {
  const std::string_view attribute = call.args[2];
  if (!MatchesKeyword(attribute, "lib-name") && !MatchesKeyword(attribute, "lib-ver")) {
    throw CommandError{FormatText("ERR Unrecognized option '{}'", TruncateArgument(attribute))};
  }
  (MatchesKeyword(attribute, "lib-name") ? call.session.library_name
                                         : call.session.library_version) =
      ValidateClientField(call.args[3], attribute);
  call.reply.WriteOk();
}

std::string FormatClientInfo(const Session& session, std::int64_t now_ms) {
  const auto seconds_since = [&](std::int64_t ms) {
    return std::max<std::int64_t>(now_ms - ms, 0) / 1000;
  };
  std::string flags = std::string(session.transaction ? "x" : "") + (session.is_tcp ? "" : "U");
  return FormatText(
      "id={} addr={} name={} age={} idle={} flags={} db=0 sub=0 psub=0 multi={} qbuf={} "
      "qbuf-free=0 "
      "argv-mem=0 obl=0 oll=0 omem={} tot-mem={} cmd={} user=default resp={} lib-name={} "
      "lib-ver={}\n",
      session.info.id, session.address, session.name, seconds_since(session.connected_ms),
      seconds_since(session.last_active_ms), flags.empty() ? "N" : flags,
      session.transaction ? std::ssize(session.transaction->steps) : -1, session.last_input_bytes,
      session.last_output_bytes, session.last_input_bytes + session.last_output_bytes,
      session.last_command != nullptr ? session.last_command->name : "NULL",
      static_cast<int>(session.version), session.library_name, session.library_version);
}

void HandleClientInfo(Call& call) {
  call.reply.WriteVerbatim(FormatClientInfo(call.session, call.store().now_ms()));
}

void HandleClientList(Call& call) {
  OptionParser options(call.args.subspan(2));
  bool include_normal = true;
  std::vector<std::int64_t> ids;
  if (options.Accept("type")) {
    constexpr std::array kOtherTypes = {"master", "pubsub", "replica", "slave"};
    const std::string_view type = options.TakeArgument();
    include_normal = MatchesKeyword(type, "normal");
    if (!include_normal && std::ranges::none_of(kOtherTypes, [&](const char* other) {
          return MatchesKeyword(type, other);
        })) {
      throw CommandError{FormatText("ERR Unknown client type '{}'", TruncateArgument(type))};
    }
  } else if (options.Accept("id")) {
    do {
      ids.push_back(ToInteger(options.TakeArgument(), "ERR Invalid client ID"));
    } while (!options.empty());
  }
  if (!options.empty()) throw CommandError{kSyntaxError};
  call.RunUnlocked(ids.size() * kCacheLine, [&] { std::ranges::sort(ids); });
  std::string lines;
  const std::int64_t now_ms = call.store().now_ms();
  call.registry.ForEachSession([&](const Session& session) {
    const auto id = static_cast<std::int64_t>(session.info.id);
    if (include_normal && (ids.empty() || std::ranges::binary_search(ids, id))) {
      lines += FormatClientInfo(session, now_ms);
    }
  });
  call.CheckReplySize(lines.size());
  call.reply.WriteVerbatim(lines);
}

using enum Permission;
constexpr auto kClientCommands = std::to_array<Command>({
    {"auth", -2, kNone, HandleAuth},
    MakeParentCommand("client"),
    {"client|getname", 2, kRead, HandleClientGetname},
    {"client|help", 2, kRead, HandleHelp},
    {"client|id", 2, kRead, HandleClientId},
    {"client|info", 2, kRead, HandleClientInfo},
    {"client|list", -2, kAdmin, HandleClientList},
    {"client|setinfo", 4, kRead, HandleClientSetinfo},
    {"client|setname", 3, kRead, HandleClientSetname},
    {"echo", 2, kRead, HandleEcho},
    {"hello", -1, kNone, HandleHello},
    {"ping", -1, kRead, HandlePing},
    {"quit", -1, kNone, HandleQuit, kNoKeys, kNeverQueued},
    {"reset", 1, kNone, HandleReset, kNoKeys, kNeverQueued},
    {"select", 2, kRead, HandleSelect},
});

}  // namespace

CommandGroup GetClientCommands() { return kClientCommands; }

}  // namespace larder::resp
